#pragma once

#include "runtime/plan.hpp"

namespace smelt::runtime {

/// What a step other than a segment does, and why the host does it.
KernelInfo describe_step(const Step& step);

/// Fills in the kernels, the weights' size and the arena's size at `hints`.
void describe_plan(const Plan& plan, const ir::Bindings& hints, Description& description);

}  // namespace smelt::runtime
