#pragma once

#include "backends/cuda/ops/generator.hpp"

namespace smelt::backends::cuda {

/// The ways to run an anchor on the tensor cores of the Turing or the Ampere family, in no order.
std::vector<Tactic> ampere_gemm_tactics(const Lowering& lowering);

}  // namespace smelt::backends::cuda
