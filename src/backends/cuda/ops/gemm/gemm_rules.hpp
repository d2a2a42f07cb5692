#pragma once

#include <optional>

#include "backends/cuda/ops/gemm/gemm_view.hpp"

namespace smelt::backends::cuda {

/// Whether Hopper's tensor cores can run an anchor of this geometry, whatever its element type.
bool suits_tensor_cores(const ir::Graph& graph, const ir::Node& anchor);
std::optional<schedule::Demand> tensor_core_demand(const ir::Graph& graph, const ir::Node& anchor, int slot);

}  // namespace smelt::backends::cuda
