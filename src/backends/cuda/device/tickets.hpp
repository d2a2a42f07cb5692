#pragma once

#include <memory>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// The words in which the blocks that share a tile count their arrivals, with room for those of `further_nodes` that
/// may yet ask for some. They are zeros, and each kernel leaves them so. Null if there are none.
std::shared_ptr<void> make_tickets(const Compilation& compilation, std::size_t further_nodes = 0);

}  // namespace smelt::backends::cuda
