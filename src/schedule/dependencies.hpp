#pragma once

#include <cstddef>
#include <vector>

#include "schedule/access.hpp"
#include "schedule/memory_plan.hpp"

namespace smelt::schedule {

/// For each launch, the earlier launches that must end before it starts, with none that another one implies.
using Dependencies = std::vector<std::vector<std::size_t>>;

/// `nodes` holds each launch's node in the schedule.
Dependencies find_dependencies(const Schedule& schedule, const MemoryPlan& memory, const Clashes& clashes,
                               const std::vector<int>& nodes);

}  // namespace smelt::schedule
