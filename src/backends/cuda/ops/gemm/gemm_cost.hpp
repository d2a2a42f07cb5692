#pragma once

#include "backends/cuda/ops/gemm/gemm_tactic.hpp"

namespace smelt::backends::cuda {

/// A model of the kernel's time, good for ranking one product's tactics.
double predicted_cycles(const GemmTactic& tactic, const GemmWork& work, const Target& target);

}  // namespace smelt::backends::cuda
