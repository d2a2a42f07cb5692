#pragma once

#include "runtime/plan.hpp"
#include "smelt/profile.hpp"

namespace smelt::runtime {

/// The memory that a run of `plan` holds at these sizes.
Footprint footprint_of(const Plan& plan, const ir::Bindings& symbols);

}  // namespace smelt::runtime
