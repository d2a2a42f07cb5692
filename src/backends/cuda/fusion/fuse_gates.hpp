#pragma once

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// Makes one product of the two whose results meet element by element, as in SwiGLU, or of the two halves of one, as in
/// GEGLU. Only the gated result is stored.
void fuse_gates(const Compilation& compilation, ir::Graph& graph);

}  // namespace smelt::backends::cuda
