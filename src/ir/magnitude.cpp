#include "ir/magnitude.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "ir/analysis.hpp"

namespace smelt::ir {
namespace {

constexpr double kLargestNumber = 0x1p62;
constexpr double kMostElements = 0x1p36;
// A longer formula takes seconds to simplify for each shape, and a copy is quicker to run.
constexpr double kMostParts = 1 << 13;

bool is_uniform(const Expr& a) { return a.coord_mask() == 0 && !a.has_refs(); }

// Nothing counts as less than 1, so that the bound holds for the coefficients too.
struct Measure {
  std::span<const std::int64_t> symbols;
  double reference = 1;
  std::vector<double> coords{};  ///< They stand in for the first extents.
  double peak = 1;

  double exactly(const Expr& a) const { return std::max(std::abs(static_cast<double>(evaluate(a, symbols))), 1.0); }

  double of(const Expr& a) {
    double sum = std::abs(static_cast<double>(a.constant()));
    for (const Term& term : a.terms()) {
      double product = std::abs(static_cast<double>(term.coefficient));
      for (const AtomPtr& atom : term.factors) product *= of(atom);
      sum += product;
    }
    peak = std::max(peak, sum);
    return std::max(sum, 1.0);
  }

  double of(const AtomPtr& atom) {
    const auto id = static_cast<std::size_t>(atom->id);
    if (atom->kind == AtomKind::Ref) return reference;
    if (atom->kind == AtomKind::Coord) return id < coords.size() ? coords[id] : exactly(atom->a);
    if (is_uniform(atom->a) && is_uniform(atom->b)) return exactly({0, {Term{1, {atom}}}});
    const double a = of(atom->a);
    const double b = of(atom->b);
    if (atom->kind != AtomKind::Div) return std::max(a, b);
    return is_uniform(atom->b) ? std::ceil(a / exactly(atom->b)) : a;
  }
};

// About how many atoms a walk would visit, were the first coordinates replaced by `at`, which have `sizes`.
double count_parts(const Expr& a, const Index& at = {}, const std::vector<double>& sizes = {}) {
  double total = 0;
  for (const Term& term : a.terms()) {
    double own = 0;
    double copies = 1;
    for (const AtomPtr& atom : term.factors) {
      const auto id = static_cast<std::size_t>(atom->id);
      if (atom->kind == AtomKind::Coord && id < at.size()) {
        total += sizes[id];
        copies *= static_cast<double>(std::max<std::size_t>(at[id].terms().size(), 1));
      } else {
        own += 1 + count_parts(atom->a, at, sizes) + count_parts(atom->b, at, sizes);
      }
    }
    total += own * copies;
  }
  return total;
}

bool stays_short(const Body& body, const Index& at) {
  std::vector<double> sizes;
  for (const Expr& position : at) sizes.push_back(count_parts(position));
  return std::ranges::all_of(body.instructions, [&](const Instruction& instruction) {
    return std::ranges::all_of(instruction.index,
                               [&](const Expr& position) { return count_parts(position, at, sizes) <= kMostParts; });
  });
}

double largest_tensor(const Graph& graph, const Node& node, const Bindings& symbols) {
  double largest = 1;
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *values) {
      double count = 1;
      for (const Expr& size : graph.shape(value)) count *= Measure{symbols}.exactly(size);
      largest = std::max(largest, count);
    }
  }
  return largest;
}

}  // namespace

double magnitude(const Expr& a, std::span<const std::int64_t> symbols) {
  Measure measure{symbols};
  if (is_uniform(a)) return measure.exactly(a);
  measure.of(a);
  return measure.peak;
}

bool is_irregular(const Expr& a) {
  const auto varies = [](const AtomPtr& atom) {
    return !atom->is_leaf() && !(is_uniform(atom->a) && is_uniform(atom->b));
  };
  return std::ranges::any_of(a.terms(), [&](const Term& term) { return std::ranges::any_of(term.factors, varies); });
}

bool can_compose(const Graph& graph, const Node& inner, const Index& at, const Node& outer) {
  if (!stays_short(*inner.body(), at)) return false;
  // With no remainder, of coordinates or of sizes alone, an index's terms are no larger than the coordinate that it
  // replaces.
  const auto divides = [](const Expr& position) {
    return std::ranges::any_of(position.terms(), [](const Term& term) {
      return std::ranges::any_of(term.factors, [](const AtomPtr& atom) { return atom->kind == AtomKind::Div; });
    });
  };
  if (std::ranges::none_of(at, is_irregular) && std::ranges::none_of(at, divides)) return true;
  std::set<int> free = symbols_of(graph, inner);
  free.merge(symbols_of(graph, outer));
  Bindings symbols(free.empty() ? 0 : static_cast<std::size_t>(*free.rbegin()) + 1, 2);
  const auto volume = [&] {
    return std::max(largest_tensor(graph, inner, symbols), largest_tensor(graph, outer, symbols));
  };
  const auto fits = [&] {
    Measure of_outer{symbols, volume()};
    Measure of_inner = of_outer;
    for (const Expr& position : at) of_inner.coords.push_back(of_outer.of(position));
    for (const Instruction& instruction : inner.body()->instructions) {
      for (const Expr& position : instruction.index) {
        if (!is_uniform(position)) of_inner.of(position);
      }
    }
    return of_inner.peak < kLargestNumber;
  };
  // A product of sizes is greatest where one of them takes all the room.
  return fits() && std::ranges::all_of(free, [&](int symbol) {
           std::int64_t& size = symbols[static_cast<std::size_t>(symbol)];
           while (static_cast<double>(size) < kMostElements && volume() < kMostElements) size *= 2;
           const bool fitted = fits();
           size = 2;
           return fitted;
         });
}

}  // namespace smelt::ir
