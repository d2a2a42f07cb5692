#pragma once

#include "ir/graph.hpp"

namespace smelt::backends::cpu {

/// Casts the small floats that a MatMul or a Conv reads and writes from and to float, which is what it computes in, so
/// that the matrix kernels serve it. Constants are converted here.
void widen_anchors(ir::Graph& graph);

}  // namespace smelt::backends::cpu
