#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Turns the loads of one-element constants, and of empty tensors, in Maps into constants of the body.
void inline_scalars(ir::Graph& graph);

}  // namespace smelt::passes
