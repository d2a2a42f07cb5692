#pragma once

#include <memory>

#include "backends/cuda/ops/ampere/ampere_gemm.hpp"
#include "backends/cuda/ops/generator.hpp"

namespace smelt::backends::cuda {

struct AmpereChoice {
  std::shared_ptr<const AmpereGemm> gemm;
  AmpereTile tile;
};

/// The ways to run an anchor on the tensor cores of the Volta, the Turing or the Ampere family, in no order.
std::vector<AmpereChoice> ampere_choices(const Lowering& lowering);
std::vector<Tactic> ampere_gemm_tactics(const Lowering& lowering);
/// Room for partial sums, where a deep product has too few results to fill the GPU.
std::vector<ir::Type> split_k_workspace(const Compilation& compilation, const ir::Graph& graph, const ir::Node& anchor);
/// The same kernel for packed weights, which it unpacks in registers. It is planned for that many rows.
Kernel ampere_packed_kernel(const Lowering& lowering, const PackedFactor& packed, std::int64_t rows);
/// A product that is bound by memory, and computes its left factor as it loads it.
std::optional<Shortcut> hooked_gemm_shortcut(const Lowering& lowering, const ir::Node* left_map);

}  // namespace smelt::backends::cuda
