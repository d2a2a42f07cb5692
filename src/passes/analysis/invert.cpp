#include "passes/analysis/invert.hpp"

namespace smelt::passes {

using ir::Expr;
using ir::Index;

namespace {

// A reshape and then a transposition: each of the reader's axes is a digit of the source's flat position.
std::optional<Index> invert_split(const Index& index, const ir::Shape& reader, const ir::Shape& source) {
  const Expr position = ir::flatten(index, source);
  std::vector<std::size_t> outermost_first;
  ir::Shape sorted;
  Expr rebuilt;
  Expr stride = 1;
  for (bool found = true; found;) {
    found = false;
    for (std::size_t axis = 0; axis < reader.size(); ++axis) {
      if (reader[axis] == 1 || reader[axis] == 0 || ir::stride_of(position, static_cast<int>(axis)) != stride) continue;
      outermost_first.insert(outermost_first.begin(), axis);
      sorted.insert(sorted.begin(), reader[axis]);
      rebuilt += Expr::coord(static_cast<int>(axis), reader[axis]) * stride;
      stride *= reader[axis];
      found = true;
    }
  }
  if (rebuilt != position || stride != ir::product(source) || stride != ir::product(reader)) return std::nullopt;
  const Index digits = ir::reshape_index(ir::coords_of(source), source, sorted);
  Index inverse(reader.size());
  for (std::size_t i = 0; i < digits.size(); ++i) inverse[outermost_first[i]] = digits[i];
  return inverse;
}

// A transposition and then a reshape: each of the source's axes is a digit of the reader's flat position.
std::optional<Index> invert_merge(const Index& index, const ir::Shape& reader, const ir::Shape& source) {
  const Expr position = ir::flatten(ir::coords_of(reader), reader);
  Expr rebuilt;
  Expr inverse;
  Expr stride = 1;
  std::vector<bool> is_placed(source.size());
  for (bool found = true; found;) {
    found = false;
    for (std::size_t axis = 0; axis < source.size(); ++axis) {
      if (is_placed[axis] || source[axis] == 1 || source[axis] == 0) continue;
      if (index[axis] != position / stride % source[axis]) continue;
      is_placed[axis] = true;
      rebuilt += index[axis] * stride;
      inverse += Expr::coord(static_cast<int>(axis), source[axis]) * stride;
      stride *= source[axis];
      found = stride != ir::product(source);
      break;
    }
  }
  if (rebuilt != position || stride != ir::product(source) || stride != ir::product(reader)) return std::nullopt;
  return ir::unflatten(inverse, reader);
}

}  // namespace

std::optional<Index> invert(const Index& index, const ir::Shape& reader, const ir::Shape& source) {
  if (reader == source && index == ir::coords_of(reader)) return index;
  if (auto inverse = invert_split(index, reader, source)) return inverse;
  return invert_merge(index, reader, source);
}

}  // namespace smelt::passes
