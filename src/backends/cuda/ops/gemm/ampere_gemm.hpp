#pragma once

#include "backends/cuda/ops/gemv/packed_factor.hpp"
#include "backends/cuda/ops/generator.hpp"

namespace smelt::backends::cuda {

/// The ways to run an anchor on the tensor cores of the Volta, the Turing or the Ampere family, in no order.
std::vector<Tactic> ampere_gemm_tactics(const Lowering& lowering);
/// The same kernel for packed weights, which it unpacks in registers. It leaves out the shapes at which `taken` is 1.
std::optional<Shortcut> packed_gemm_shortcut(const Lowering& lowering, const PackedFactor& packed,
                                             const ir::Expr& taken);
/// A product that is bound by memory, and computes its left factor as it loads it.
std::optional<Shortcut> hooked_gemm_shortcut(const Lowering& lowering, const ir::Node* left_map);

}  // namespace smelt::backends::cuda
