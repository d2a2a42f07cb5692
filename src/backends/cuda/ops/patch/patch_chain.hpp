#pragma once

#include "backends/cuda/chain_link.hpp"

namespace smelt::backends::cuda {

/// One kernel for layers on images that each read windows of the last one's result: a stem into its pool, a depthwise
/// convolution with its pointwise neighbours, or two narrow 3x3 ones.
std::optional<ChainPlan> plan_patch_chain(std::span<const ChainLink> links);

}  // namespace smelt::backends::cuda
