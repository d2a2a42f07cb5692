#pragma once

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// Removes a LayerNorm or RMSNorm that lies between products. The one before it notes each row's moments. Those after
/// it multiply the raw rows by weights that hold the norm's scale, and normalise their sums.
void fold_norms(const Compilation& compilation, ir::Graph& graph);

}  // namespace smelt::backends::cuda
