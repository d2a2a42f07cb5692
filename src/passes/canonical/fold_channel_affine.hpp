#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

enum class Folding {
  Faithful,  ///< Leaves a scale or a shift where it is if folding it would visibly change the rounding.
  All,
};

/// Folds the Maps that scale and shift each channel of a Conv or MatMul by constants into its constant weights and its
/// bias: batch norm, a bias Add, a scalar Mul.
void fold_channel_affine(ir::Graph& graph, Folding folding);

}  // namespace smelt::passes
