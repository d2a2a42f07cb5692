#pragma once

#include "backends/cuda/chain_link.hpp"

namespace smelt::backends::cuda {

/// One kernel for products that each take the rows of the last one's result as their left factor, such as a 3x3 and a
/// 1x1 convolution or the two of an MLP. Their weights may be of any size.
std::optional<ChainPlan> plan_ampere_chain(std::span<const ChainLink> links);

}  // namespace smelt::backends::cuda
