#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace smelt::ir {

struct Atom;
struct Term;

/// Inclusive bounds. Values of `kUnbounded` or beyond, on either side, mean that there is no bound.
struct Interval {
  static constexpr std::int64_t kUnbounded = std::int64_t{1} << 62;
  std::int64_t low = -kUnbounded;
  std::int64_t high = kUnbounded;
};

/// The bounds of a symbol that stands for a dimension.
inline constexpr Interval kDimensionBounds{0, std::int64_t{1} << 48};

/// An immutable integer expression, for dimensions and for indices: a polynomial over atoms in canonical form, so
/// that `==` finds most equal values. `/` and `%` round towards minus infinity and need a divisor that is not negative;
/// `x / 0` is 0.
class Expr {
 public:
  Expr() = default;
  Expr(std::int64_t constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  /// `terms` must be sorted and distinct. Use the operators instead.
  Expr(std::int64_t constant, std::vector<Term> terms);

  /// A size or scalar that is fixed before the kernels that use it start.
  static Expr symbol(int id, Interval bounds = kDimensionBounds);
  /// A loop coordinate in [0, extent).
  static Expr coord(int axis, const Expr& extent);
  /// The I64 result of an earlier instruction of the same body.
  static Expr ref(int instruction);

  bool is_constant() const { return sum_ == nullptr; }
  std::optional<std::int64_t> as_constant() const { return is_constant() ? std::optional(constant_) : std::nullopt; }
  /// The constant term, which is the value if `is_constant()`.
  std::int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom, if the expression is nothing else.
  const Atom* as_atom() const;
  Interval bounds() const;
  std::uint64_t hash() const;
  /// Bit `axis` is set for each coordinate that it depends on.
  std::uint64_t coord_mask() const;
  bool has_refs() const;
  bool has_symbols() const;

  friend bool operator==(const Expr& a, const Expr& b);

 private:
  struct Sum;
  std::int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

/// Engine files store these numbers.
enum class AtomKind : std::uint8_t { Symbol = 0, Coord = 1, Ref = 2, Div = 3, Min = 4, Max = 5 };

struct Atom {
  AtomKind kind = AtomKind::Symbol;
  int id = 0;  ///< The symbol, axis or instruction.
  Expr a;      ///< The first operand, or a coordinate's extent.
  Expr b;
  Interval bounds;
  std::uint64_t hash = 0;
  int depth = 0;

  bool is_leaf() const { return kind <= AtomKind::Ref; }
};

using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  std::int64_t coefficient = 1;
  std::vector<AtomPtr> factors;  ///< Sorted, with repeats for powers.
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
/// Kept as `a - a / b * b`, so that splitting an index and joining it again cancels.
Expr operator%(const Expr& a, const Expr& b);
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
inline Expr round_up(const Expr& a, const Expr& multiple) { return ceil_div(a, multiple) * multiple; }
/// 1 if `a >= 0`, else 0.
inline Expr is_non_negative(const Expr& a) { return min(max(a + 1, 0), 1); }
/// 1 if `a == b`, else 0.
inline Expr is_equal(const Expr& a, const Expr& b) { return 1 - min(max(a - b, b - a), 1); }

/// `a / b`, if that is a polynomial with no remainder.
std::optional<Expr> divide_exactly(const Expr& a, const Expr& b);
inline bool is_multiple(const Expr& a, const Expr& of) { return divide_exactly(a, of).has_value(); }
/// False means that no proof was found.
bool provably_non_negative(const Expr& a);
/// The factor of coordinate `axis` in `a`, if `a` is linear in it and the factor holds no coordinate.
std::optional<Expr> stride_of(const Expr& a, int axis);

/// Replaces each leaf for which `replacement` returns a value, and simplifies.
Expr substitute(const Expr& a, const std::function<std::optional<Expr>(const Atom&)>& replacement);
/// Replaces coordinate `i` by `coords[i]`.
Expr substitute_coords(const Expr& a, std::span<const Expr> coords);
/// Visits each symbol, coordinate and reference, with repeats. A coordinate's extent is not entered.
void for_each_leaf(const Expr& a, const std::function<void(const Atom&)>& visit);

/// The value of each symbol, by its id.
using Bindings = std::vector<std::int64_t>;
std::int64_t evaluate(const Expr& a, std::span<const std::int64_t> symbols, std::span<const std::int64_t> coords = {},
                      std::span<const std::int64_t> refs = {});

/// Symbols print as `s0`, coordinates as `i0` and references as `%0`.
std::string to_string(const Expr& a);

struct ExprHash {
  std::size_t operator()(const Expr& a) const { return a.hash(); }
};

}  // namespace smelt::ir
