#include "ir/polynomial.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/hash.hpp"

namespace smelt::ir {

struct Expr::Sum {
  std::vector<Term> terms;
  Interval bounds;  // with the constant term
  std::uint64_t hash = 0;
  std::uint64_t coord_mask = 0;
  std::size_t size = 0;  // the atoms that a walk visits, with repeats
  bool has_refs = false;
  bool has_symbols = false;
};

namespace {

constexpr std::int64_t kUnbounded = Interval::kUnbounded;
// Walks over an expression recurse, and visit a shared part each time that it is used. A few nodes can double it, so
// without limits a small model could exhaust the stack, or take years.
constexpr int kDeepestAtom = 500;
constexpr std::size_t kMostAtoms = std::size_t{1} << 20U;

[[noreturn]] void fail_too_involved() {
  fail(ErrorKind::Unsupported,
       "a size or an index depends on the free sizes through a formula of over {} parts or {} levels: export the model "
       "with fixed sizes",
       kMostAtoms, kDeepestAtom);
}

std::int64_t saturate(std::int64_t value) { return std::clamp(value, -kUnbounded, kUnbounded); }

Interval add(Interval a, Interval b) {
  const auto sum = [](std::int64_t x, std::int64_t y, std::int64_t open) {
    if (x == open || y == open) return open;
    return x == -open && y == -open ? -open : saturate(x + y);
  };
  return {sum(a.low, b.low, -kUnbounded), sum(a.high, b.high, kUnbounded)};
}

Interval multiply(Interval a, Interval b) {
  const auto product = [](std::int64_t x, std::int64_t y) {
    std::int64_t result = 0;
    if (__builtin_mul_overflow(x, y, &result)) return (x < 0) == (y < 0) ? kUnbounded : -kUnbounded;
    return saturate(result);
  };
  const std::array corners{product(a.low, b.low), product(a.low, b.high), product(a.high, b.low),
                           product(a.high, b.high)};
  return {std::ranges::min(corners), std::ranges::max(corners)};
}

Interval exactly(std::int64_t value) { return {saturate(value), saturate(value)}; }

// By degree, then by factors: an order that multiplication keeps, as long division needs.
std::strong_ordering compare_factors(const Term& a, const Term& b) {
  if (const auto order = a.factors.size() <=> b.factors.size(); order != 0) return order;
  for (std::size_t i = a.factors.size(); i-- > 0;) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare_exprs(const Expr& a, const Expr& b) {
  if (const auto order = a.constant() <=> b.constant(); order != 0) return order;
  if (a.terms().data() == b.terms().data()) return std::strong_ordering::equal;
  if (const auto order = a.terms().size() <=> b.terms().size(); order != 0) return order;
  for (std::size_t i = 0; i < a.terms().size(); ++i) {
    if (const auto order = a.terms()[i].coefficient <=> b.terms()[i].coefficient; order != 0) return order;
    if (const auto order = compare_factors(a.terms()[i], b.terms()[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

Expr collect(std::int64_t constant, std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient = wrapping_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  return {constant, std::move(merged)};
}

int depth_of(const Expr& a) {
  int depth = 0;
  for (const Term& term : a.terms()) depth = std::max(depth, term.factors.back()->depth + 1);
  return depth;
}

}  // namespace

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  const auto key = [](const Atom& atom) { return std::tuple(atom.depth, atom.kind, atom.id, atom.hash); };
  if (const auto order = key(a) <=> key(b); order != 0) return order;
  if (const auto order = compare_exprs(a.a, b.a); order != 0) return order;
  return compare_exprs(a.b, b.b);
}

Expr make_atom(AtomKind kind, int id, const Expr& a, const Expr& b, Interval bounds) {
  const std::uint64_t tag = hash_combine(static_cast<std::uint64_t>(kind) + 1, static_cast<std::uint64_t>(id));
  const std::uint64_t hash = hash_combine(hash_combine(tag, a.hash()), b.hash());
  return to_expr(std::make_shared<const Atom>(Atom{kind, id, a, b, bounds, hash, std::max(depth_of(a), depth_of(b))}));
}

Expr to_expr(const AtomPtr& atom) { return {0, {Term{1, {atom}}}}; }

Expr to_expr(Term term) {
  if (term.factors.empty() || term.coefficient == 0) return term.coefficient;
  return {0, {std::move(term)}};
}

Expr::Expr(std::int64_t constant, std::vector<Term> terms) : constant_(constant) {
  if (terms.empty()) return;
  const auto size_of = [](const Expr& part) { return part.sum_ ? part.sum_->size : 0; };
  Sum sum{std::move(terms), exactly(constant)};
  for (const Term& term : sum.terms) {
    Interval bounds = exactly(term.coefficient);
    sum.hash = hash_combine(sum.hash, static_cast<std::uint64_t>(term.coefficient));
    for (const AtomPtr& atom : term.factors) {
      bounds = multiply(bounds, atom->bounds);
      sum.hash = hash_combine(sum.hash, atom->hash);
      if (atom->kind == AtomKind::Coord) sum.coord_mask |= std::uint64_t{1} << atom->id;
      sum.has_refs |= atom->kind == AtomKind::Ref;
      sum.has_symbols |= atom->kind == AtomKind::Symbol;
      sum.size += 1 + size_of(atom->a) + size_of(atom->b);
      if (sum.size > kMostAtoms || atom->depth > kDeepestAtom) fail_too_involved();
      if (atom->is_leaf()) continue;
      sum.coord_mask |= atom->a.coord_mask() | atom->b.coord_mask();
      sum.has_refs |= atom->a.has_refs() || atom->b.has_refs();
      sum.has_symbols |= atom->a.has_symbols() || atom->b.has_symbols();
    }
    sum.bounds = add(sum.bounds, bounds);
  }
  sum_ = std::make_shared<const Sum>(std::move(sum));
}

Expr Expr::symbol(int id, Interval bounds) { return make_atom(AtomKind::Symbol, id, 0, 0, bounds); }

Expr Expr::coord(int axis, const Expr& extent) {
  constexpr int kMostAxes = 64;
  if (axis < 0 || axis >= kMostAxes) fail(ErrorKind::Unsupported, "a loop nest has more than {} axes", kMostAxes);
  const std::int64_t high = extent.bounds().high;
  if (high <= 1) return 0;
  return make_atom(AtomKind::Coord, axis, extent, 0, {0, high == kUnbounded ? high : high - 1});
}

Expr Expr::ref(int instruction) { return make_atom(AtomKind::Ref, instruction, 0, 0, {}); }

std::span<const Term> Expr::terms() const {
  return sum_ ? std::span<const Term>(sum_->terms) : std::span<const Term>();
}

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Interval Expr::bounds() const { return sum_ ? sum_->bounds : exactly(constant_); }
std::uint64_t Expr::hash() const { return hash_combine(sum_ ? sum_->hash : 1, static_cast<std::uint64_t>(constant_)); }
std::uint64_t Expr::coord_mask() const { return sum_ ? sum_->coord_mask : 0; }
bool Expr::has_refs() const { return sum_ && sum_->has_refs; }
bool Expr::has_symbols() const { return sum_ && sum_->has_symbols; }

bool operator==(const Expr& a, const Expr& b) { return a.hash() == b.hash() && compare_exprs(a, b) == 0; }

Expr operator+(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_add(a.constant(), b.constant());
  if (a.as_constant() == 0) return b;
  if (b.as_constant() == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return collect(wrapping_add(a.constant(), b.constant()), std::move(terms));
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_multiply(a.constant(), b.constant());
  if (a.as_constant() == 1) return b;
  if (b.as_constant() == 1) return a;
  if (a.terms().size() * b.terms().size() > kMostAtoms) fail_too_involved();
  std::vector<Term> terms;
  const auto add_scaled = [&](const Expr& sum, std::int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : sum.terms()) terms.push_back({wrapping_multiply(term.coefficient, scale), term.factors});
  };
  add_scaled(a, b.constant());
  add_scaled(b, a.constant());
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{wrapping_multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomPtr& p, const AtomPtr& q) { return compare(*p, *q) < 0; });
    }
  }
  return collect(wrapping_multiply(a.constant(), b.constant()), std::move(terms));
}

}  // namespace smelt::ir
