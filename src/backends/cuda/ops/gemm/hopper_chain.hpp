#pragma once

#include "backends/cuda/chain_link.hpp"

namespace smelt::backends::cuda {

/// A product whose tile has all its columns, and pointwise ones that take its results from registers.
std::optional<ChainPlan> plan_hopper_chain(std::span<const ChainLink> links);

}  // namespace smelt::backends::cuda
