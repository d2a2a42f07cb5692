#pragma once

#include <cstdint>

#include "ir/body.hpp"

// Guesses for choices that affect speed alone.
namespace smelt::passes {

/// The value with each symbol at a typical size, and each coordinate and reference at 0.
std::int64_t typical_value(const ir::Expr& expr);
inline double typical_count(const ir::Shape& shape) {
  double count = 1;
  for (const ir::Expr& size : shape) count *= static_cast<double>(typical_value(size));
  return count;
}
/// How many points the coordinates in `mask` span, out of `extents`.
double typical_count(const ir::Shape& extents, std::uint64_t mask);
/// The average change of `address` for each step of coordinate `axis`.
double typical_stride(const ir::Expr& address, int axis, const ir::Expr& extent);
/// The arithmetic in one evaluation of a body, in additions.
int arithmetic_cost(const ir::Body& body);

}  // namespace smelt::passes
