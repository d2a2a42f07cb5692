#pragma once

#include <optional>

#include "ir/shape.hpp"

namespace smelt::passes {

/// The reader's coordinates in terms of those of the tensor that it reads at `index`, if that only reorders elements.
std::optional<ir::Index> invert(const ir::Index& index, const ir::Shape& reader, const ir::Shape& source);

}  // namespace smelt::passes
