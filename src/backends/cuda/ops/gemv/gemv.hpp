#pragma once

#include "backends/cuda/ops/gemv/packed_factor.hpp"
#include "backends/cuda/ops/generator.hpp"

namespace smelt::backends::cuda {

/// For a product of a few rows by constant or packed weights, whose time goes to reading those. `left_map` may
/// become its load hook.
std::optional<Shortcut> gemv_shortcut(const Lowering& lowering, const ir::Node* left_map,
                                      const std::optional<PackedFactor>& packed);
/// Whether a product of float weights may get that shortcut.
bool expects_few_rows(const Compilation& compilation, const ir::Graph& graph, const ir::Node& product);

}  // namespace smelt::backends::cuda
