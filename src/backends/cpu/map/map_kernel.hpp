#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// A Map's tensors and sizes. An Accumulator reads the last operand.
struct MapProblem {
  std::vector<View> operands;
  View output;
  Dims reduced{};
};

/// A failed check names `node`'s origins.
std::unique_ptr<Kernel> make_map_kernel(const ir::Node& node, const ir::Body& body, const MapProblem& problem,
                                        const ir::Bindings& symbols, int threads);
/// Computes `map` of the site's values into `output`.
std::unique_ptr<Kernel> make_map_kernel(const Site& site, const ir::Node& node, const ir::Map& map,
                                        std::span<const ir::ValueId> operands, const View& output);

}  // namespace smelt::backends::cpu
