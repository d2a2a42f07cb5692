#pragma once

#include <cstdint>

#include "ir/expr.hpp"

// What the files that implement Expr share.
namespace smelt::ir {

inline std::int64_t wrapping_add(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

inline std::int64_t wrapping_multiply(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

inline std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return wrapping_multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// A total order, in which an atom follows all that it is made of.
std::strong_ordering compare(const Atom& a, const Atom& b);
/// The atom as it stands, with no simplification.
Expr make_atom(AtomKind kind, int id, const Expr& a, const Expr& b, Interval bounds);
Expr to_expr(const AtomPtr& atom);
Expr to_expr(Term term);

}  // namespace smelt::ir
