#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Makes each MatMul or Conv whose factors are both dequantised multiply their 8-bit elements: U8 or I8 by I8 into I32,
/// or FP8 by FP8 into F32. A Map then applies the zero points, the scales and the bias. Weights must not yet be folded
/// into floats, and what this builds from constants is left to be folded.
void lift_quantized_products(ir::Graph& graph);

/// Whether the graph, or a region in it, widens any 8-bit tensor.
bool may_have_quantized_products(const ir::Graph& graph);

}  // namespace smelt::passes
