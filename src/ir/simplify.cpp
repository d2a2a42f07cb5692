// Division, minimum and maximum of expressions, and the proofs that simplify them.
#include <algorithm>
#include <numeric>

#include "ir/polynomial.hpp"

namespace smelt::ir {
namespace {

constexpr std::int64_t kUnbounded = Interval::kUnbounded;
constexpr int kProofDepth = 8;

struct Division {
  Expr quotient;
  Expr remainder;
};

// Whether arithmetic on the expression's numbers is safe from wrapping.
bool has_numbers_under(const Expr& a, int bits) {
  const auto small = [&](std::int64_t n) { return n < (std::int64_t{1} << bits) && n > -(std::int64_t{1} << bits); };
  return small(a.constant()) && std::ranges::all_of(a.terms(), [&](const Term& t) { return small(t.coefficient); });
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (divisor.coefficient != -1 && term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient = floor_divide(term.coefficient, divisor.coefficient);
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::ranges::find_if(term.factors, [&](const AtomPtr& f) { return compare(*f, *factor) == 0; });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

// a = quotient * b + remainder, with as many terms of a as possible in the quotient.
Division split(const Expr& a, const Expr& b) {
  const Term leading = b.is_constant() ? Term{b.constant(), {}} : b.terms().back();
  Division result{0, a};
  constexpr int kMostRounds = 16;
  for (int round = 0; round < kMostRounds; ++round) {
    Expr step = b.is_constant() ? floor_divide(result.remainder.constant(), b.constant()) : 0;
    for (const Term& term : result.remainder.terms()) {
      if (auto quotient = divide_term(term, leading)) step += to_expr(std::move(*quotient));
    }
    if (step == 0) break;
    result = {result.quotient + step, result.remainder - step * b};
  }
  return result;
}

bool prove(const Expr& a, int depth);

// Proves factor * atom + rest >= 0 by putting a bound in the atom's place.
bool prove_with_bound(const Atom& atom, const Expr& factor, const Expr& rest, bool lower, int depth) {
  const auto holds_at = [&](const Expr& bound) {
    return has_numbers_under(bound, 31) && prove(factor * bound + rest, depth);
  };
  switch (atom.kind) {
    case AtomKind::Coord: return holds_at(lower ? Expr(0) : atom.a - 1);
    case AtomKind::Min:
    case AtomKind::Max:
      if (lower == (atom.kind == AtomKind::Min)) return holds_at(atom.a) && holds_at(atom.b);
      return holds_at(atom.a) || holds_at(atom.b);
    case AtomKind::Div: {
      if (holds_at(lower ? atom.bounds.low : atom.bounds.high)) return true;
      if (!has_numbers_under(atom.a, 30) || !has_numbers_under(atom.b, 30) || atom.b.bounds().low < 0) return false;
      // b * (a / b) lies in [a - b + 1, a], and an integer whose b-fold exceeds -b is not negative.
      const Expr multiple = lower ? atom.a - atom.b + 1 : atom.a;
      return prove(factor * multiple + atom.b * rest + atom.b - 1, depth);
    }
    default: return false;
  }
}

bool prove(const Expr& a, int depth) {
  if (a.bounds().low >= 0) return true;
  if (a.bounds().high < 0 || depth == 0 || !has_numbers_under(a, 31)) return false;
  AtomPtr outermost;
  for (const Term& term : a.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == AtomKind::Symbol || atom->kind == AtomKind::Ref) continue;
      if (!outermost || compare(*atom, *outermost) > 0) outermost = atom;
    }
  }
  if (!outermost) return false;
  const auto [factor, rest] = split(a, to_expr(outermost));
  if (prove(factor, depth - 1)) return prove_with_bound(*outermost, factor, rest, true, depth - 1);
  return prove(-factor, depth - 1) && prove_with_bound(*outermost, factor, rest, false, depth - 1);
}

bool provably_below(const Expr& a, const Expr& limit) {
  return provably_non_negative(a) && provably_non_negative(limit - 1 - a);
}

bool provably_at_most(const Expr& a, const Expr& b) {
  if (a.bounds().high <= b.bounds().low && a.bounds().high < kUnbounded && b.bounds().low > -kUnbounded) return true;
  return has_numbers_under(a, 61) && has_numbers_under(b, 61) && provably_non_negative(b - a);
}

// The divisors of b that could strip the low digits off a, the largest first.
std::vector<Expr> digit_bases(const Expr& a, const Expr& b) {
  if (!has_numbers_under(a, 61) || !has_numbers_under(b, 61)) return {};
  std::int64_t content = b.constant();
  for (const Term& term : b.terms()) content = std::gcd(content, term.coefficient);
  std::vector<std::int64_t> numbers;
  std::int64_t common = content;
  for (const Term& term : a.terms()) {
    numbers.push_back(std::gcd(content, term.coefficient));
    common = std::gcd(common, term.coefficient);
  }
  numbers.push_back(common);
  std::ranges::sort(numbers, std::greater{});
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::erase(numbers, 1);
  std::vector<Expr> bases(numbers.begin(), numbers.end());
  if (b.terms().size() == 1 && b.constant() == 0) {
    for (const AtomPtr& factor : b.terms().front().factors) bases.push_back(to_expr(factor));
  }
  std::erase(bases, b);
  return bases;
}

Interval quotient_bounds(Interval a, Interval b) {
  if (b.low < 0) return {};
  const std::int64_t least = std::max<std::int64_t>(b.low, 1);
  const std::int64_t most = std::max(b.high, least);
  Interval bounds;
  if (a.low > -kUnbounded) bounds.low = floor_divide(a.low, a.low < 0 ? least : most);
  if (a.high < kUnbounded) bounds.high = floor_divide(a.high, a.high < 0 ? most : least);
  if (b.low == 0) bounds = {std::min<std::int64_t>(bounds.low, 0), std::max<std::int64_t>(bounds.high, 0)};
  return bounds;
}

// a / b where no term of a is a multiple of b.
Expr divide_remainder(const Expr& a, const Expr& b) {
  Interval bounds = quotient_bounds(a.bounds(), b.bounds());
  if (bounds.low == bounds.high) return bounds.low;
  if (a.bounds().low < 0 && b.bounds().low >= 0 && provably_non_negative(a)) bounds.low = 0;
  if (bounds.low >= 0 && provably_below(a, b)) return 0;
  if (b.bounds().low >= 0) {
    for (const Expr& base : digit_bases(a, b)) {
      const auto [high, low] = split(a, base);
      if (provably_below(low, base)) return high / split(b, base).quotient;
    }
    const Expr variable = a - a.constant();
    const Atom* inner = variable.as_atom();
    if (inner != nullptr && inner->kind == AtomKind::Div && (inner->b.bounds().low > 0 || a.constant() == 0) &&
        inner->b.bounds().low >= 0 && has_numbers_under(inner->b, 31) && has_numbers_under(b, 31)) {
      return (inner->a + inner->b * a.constant()) / (inner->b * b);
    }
  }
  return make_atom(AtomKind::Div, 0, a, b, bounds);
}

Expr make_extremum(AtomKind kind, const Expr& a, const Expr& b, Interval bounds) {
  return a.hash() < b.hash() ? make_atom(kind, 0, a, b, bounds) : make_atom(kind, 0, b, a, bounds);
}

}  // namespace

bool provably_non_negative(const Expr& a) { return prove(a, kProofDepth); }

std::optional<Expr> divide_exactly(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  auto [quotient, remainder] = split(a, b);
  return remainder == 0 ? std::optional(std::move(quotient)) : std::nullopt;
}

Expr operator/(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return floor_divide(a.constant(), b.constant());
  if (a == 0 || b == 0) return 0;
  if (b == 1) return a;
  if (b.is_constant() && b.constant() < 0 && b.constant() > -kUnbounded) return -a / -b;
  const auto [quotient, remainder] = split(a, b);
  if (remainder == 0) return quotient;
  const bool is_monomial = b.is_constant() || (b.terms().size() == 1 && b.constant() == 0);
  if (is_monomial) return quotient + divide_remainder(remainder, b);
  return provably_below(remainder, b) ? quotient : divide_remainder(a, b);
}

Expr operator%(const Expr& a, const Expr& b) { return a - a / b * b; }

Expr min(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return std::min(a.constant(), b.constant());
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return make_extremum(AtomKind::Min, a, b, {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Expr max(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return std::max(a.constant(), b.constant());
  if (provably_at_most(a, b)) return b;
  if (provably_at_most(b, a)) return a;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return make_extremum(AtomKind::Max, a, b, {std::max(x.low, y.low), std::max(x.high, y.high)});
}

std::optional<Expr> stride_of(const Expr& a, int axis) {
  const std::uint64_t bit = std::uint64_t{1} << axis;
  Expr stride;
  for (Term term : a.terms()) {
    if ((to_expr(term).coord_mask() & bit) == 0) continue;
    const auto found = std::ranges::find_if(
        term.factors, [&](const AtomPtr& atom) { return atom->kind == AtomKind::Coord && atom->id == axis; });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
    stride += to_expr(std::move(term));
  }
  return stride.coord_mask() == 0 && !stride.has_refs() ? std::optional(stride) : std::nullopt;
}

}  // namespace smelt::ir
