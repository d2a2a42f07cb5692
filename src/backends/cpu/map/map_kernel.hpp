#pragma once

#include <memory>
#include <span>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// Computes `map` into `output`, which is also what an Accumulator reads. A failed check names `node`'s origins.
std::unique_ptr<Kernel> make_map_kernel(const Site& site, const ir::Node& node, const ir::Map& map,
                                        std::span<const ir::ValueId> operands, const View& output);

}  // namespace smelt::backends::cpu
