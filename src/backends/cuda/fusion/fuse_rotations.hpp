#pragma once

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// Moves a rotary embedding of an attention's queries and keys into their projections. Those store each rotated pair
/// side by side, an order that the scores do not depend on.
void fuse_rotations(const Compilation& compilation, ir::Graph& graph);

}  // namespace smelt::backends::cuda
