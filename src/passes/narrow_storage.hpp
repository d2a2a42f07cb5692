#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Stores the F32 activations of a fused graph as `narrow`, which is F16 or BF16, and hands anchors and attention their
/// factors in it. Arithmetic inside a kernel stays F32. So do the graph's inputs and outputs, sums over many elements,
/// and what comes of constants beyond FP16's range. A constant factor gets the new type but keeps its F32 tensor, for
/// the back end to convert.
void narrow_storage(ir::Graph& graph, DType narrow);

}  // namespace smelt::passes
