#pragma once

#include "schedule/layout.hpp"
#include "smelt/profile.hpp"

namespace smelt::runtime {

/// The work of a schedule's node at these sizes.
Work work_of(const schedule::Schedule& schedule, const ir::Node& node, const ir::Bindings& symbols);

}  // namespace smelt::runtime
