#pragma once

#include <map>
#include <span>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// Kernels for those products that lose less than `price`, in cycles of a run, by taking another's tactic and their
/// sizes as arguments. The others are left to kernels of their own.
std::map<const ir::Node*, Kernel> shared_product_kernels(std::span<const Lowering> products, double price);

}  // namespace smelt::backends::cuda
