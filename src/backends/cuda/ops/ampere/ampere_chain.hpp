#pragma once

#include <functional>
#include <optional>
#include <span>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// A product in a chain, and whether anything but the next one reads its result.
struct ChainLink {
  Lowering lowering;
  bool stores_result = true;
};

struct ChainPlan {
  double saved_cycles = 0;
  std::function<Kernel()> kernel;
};

/// One kernel for products that each take the last one's result as their left factor, such as a 3x3 and a 1x1
/// convolution or the two of an MLP. Nothing unless the cost model says that it pays at every likely shape.
std::optional<ChainPlan> plan_ampere_chain(std::span<const ChainLink> links);

}  // namespace smelt::backends::cuda
