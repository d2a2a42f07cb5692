#pragma once

#include "ir/body.hpp"
#include "ir/shape.hpp"

namespace smelt::passes {

/// `index`, with coordinate i replaced by `coords[i]`.
inline ir::Index at_coords(ir::Index index, const ir::Index& coords) {
  for (ir::Expr& position : index) position = ir::substitute_coords(position, coords);
  return index;
}

/// Whether `index` walks a row-major `source` with one stride for each of the reader's axes.
inline bool has_strides(const ir::Index& index, const ir::Shape& source, const ir::Shape& reader) {
  const ir::Expr position = ir::flatten(index, source);
  for (int axis = 0; axis < std::ssize(reader); ++axis) {
    if (!ir::stride_of(position, axis)) return false;
  }
  return true;
}

/// The output's coordinates that any of a body's reductions depends on, one bit each.
inline std::uint64_t row_mask(const ir::Body& body, int rank) {
  const std::vector<std::uint64_t> masks = ir::coord_masks(body, rank);
  std::uint64_t mask = 0;
  for (std::size_t id = 0; id < masks.size(); ++id) {
    if (ir::is_reduction(body.instructions[id].op)) mask |= masks[id];
  }
  return mask;
}

}  // namespace smelt::passes
