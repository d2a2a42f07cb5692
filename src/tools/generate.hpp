#pragma once

#include <cstdint>
#include <vector>

#include "smelt/engine.hpp"
#include "tools/shapes.hpp"

namespace smelt::tools {

/// Valid values for every input that has no default, the same for a seed on every machine. Floats lie in [0, 1),
/// indices within their table and pixels anywhere; other integers and bools are 1, which suits masks, counts and
/// divisors. Free dimensions get common sizes.
Feeds generate_feeds(const std::vector<Port>& inputs, std::uint64_t seed);

/// The shapes that `generate_feeds` would give the inputs that are tensors.
Shapes choose_shapes(const std::vector<Port>& inputs);

}  // namespace smelt::tools
