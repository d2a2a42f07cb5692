#pragma once

#include <cstddef>
#include <vector>

#include "passes/memory_plan.hpp"

namespace smelt::backends::cuda {

/// For each launch, the earlier launches that must end before it starts, with none that another one implies.
using Dependencies = std::vector<std::vector<std::size_t>>;

/// `nodes` holds each launch's node in the schedule.
Dependencies find_dependencies(const passes::Schedule& schedule, const passes::MemoryPlan& memory,
                               const std::vector<int>& nodes);

}  // namespace smelt::backends::cuda
