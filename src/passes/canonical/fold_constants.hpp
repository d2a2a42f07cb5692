#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Evaluates the nodes whose inputs are constants, unless that would grow the weights, takes long or fails. Sizes read
/// from constants become constants, constant captures move into their regions, and an If on a constant becomes its
/// branch. Nothing leaves a branch that may not be taken.
void fold_constants(ir::Graph& graph);
/// The same, but weights of 8 bits are not widened.
void fold_all_but_quantized_weights(ir::Graph& graph);

}  // namespace smelt::passes
