#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

#include "ir/shape.hpp"

namespace smelt::ir {
namespace {

struct Point {
  Dims symbols;
  Dims coords;
};

// An expression with its values at some points, worked out without the simplifier.
struct Sample {
  Expr expr;
  Dims values;
};

std::int64_t floored(std::int64_t a, std::int64_t b) { return (a - (a % b + b) % b) / b; }

class Sampler {
 public:
  explicit Sampler(std::uint64_t seed) : random_(seed) {
    for (int i = 0; i < 12; ++i) {
      const Dims symbols{1 + pick(9), pick(7), pick(21) - 10};
      points.push_back({symbols, {pick(6), pick(symbols[0]), pick(24)}});
    }
  }

  Sample any(int depth) {
    if (depth == 0) return leaf(static_cast<int>(pick(8)));
    const Sample a = any(depth - 1);
    const std::int64_t choice = pick(8);
    const Sample b = choice < 3 ? divisor() : any(static_cast<int>(pick(depth)));
    const auto zip = [&](const Expr& expr, const std::function<std::int64_t(std::int64_t, std::int64_t)>& op) {
      Sample result{expr, a.values};
      std::ranges::transform(a.values, b.values, result.values.begin(), op);
      return result;
    };
    switch (choice) {
      case 0: return zip(a.expr / b.expr, floored);
      case 1: return zip(a.expr % b.expr, [](auto x, auto y) { return x - floored(x, y) * y; });
      case 2:
      case 3: return zip(a.expr * b.expr, std::multiplies());
      case 4: return zip(a.expr + b.expr, std::plus());
      case 5: return zip(a.expr - b.expr, std::minus());
      case 6: return zip(min(a.expr, b.expr), [](auto x, auto y) { return std::min(x, y); });
      default: return zip(max(a.expr, b.expr), [](auto x, auto y) { return std::max(x, y); });
    }
  }

  std::vector<Point> points;

 private:
  std::int64_t pick(std::int64_t count) { return static_cast<std::int64_t>(random_() % static_cast<unsigned>(count)); }

  Sample constant(std::int64_t value) const { return {value, Dims(points.size(), value)}; }
  // The simplifier may take a symbolic divisor to be positive: a size of 0 leaves no element to index.
  Sample divisor() { return pick(3) == 0 ? leaf(0) : constant(1 + pick(8)); }

  Sample leaf(int which) {
    if (which >= 6) return constant(pick(25) - 8);
    const Shape leaves{
        Expr::symbol(0),   Expr::symbol(1), Expr::symbol(2, {}), Expr::coord(0, 6), Expr::coord(1, Expr::symbol(0)),
        Expr::coord(2, 24)};
    const auto id = static_cast<std::size_t>(which);
    Sample sample{leaves[id], {}};
    for (const Point& point : points) sample.values.push_back(id < 3 ? point.symbols[id] : point.coords[id - 3]);
    return sample;
  }

  std::mt19937_64 random_;
};

TEST(Expr, SimplifyingKeepsValuesAndBoundsHold) {
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    Sampler sampler(seed);
    const Sample sample = sampler.any(1 + static_cast<int>(seed % 5));
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + to_string(sample.expr));
    const Interval bounds = sample.expr.bounds();
    ASSERT_LE(bounds.low, std::ranges::min(sample.values));
    ASSERT_GE(bounds.high, std::ranges::max(sample.values));
    ASSERT_FALSE(provably_non_negative(sample.expr) && std::ranges::min(sample.values) < 0);
    ASSERT_FALSE(provably_non_negative(-sample.expr) && std::ranges::max(sample.values) > 0);
    for (std::size_t i = 0; i < sample.values.size(); ++i) {
      const Point& point = sampler.points[i];
      ASSERT_EQ(evaluate(sample.expr, point.symbols, point.coords), sample.values[i]);
      const Expr fixed = substitute_coords(sample.expr, to_shape(point.coords));
      ASSERT_EQ(evaluate(fixed, point.symbols), sample.values[i]);
    }
  }
}

TEST(Expr, EqualPolynomialsAreEqual) {
  const Expr a = Expr::symbol(0);
  const Expr b = Expr::symbol(1);
  const Expr i = Expr::coord(0, 4);
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ((4 * a + i) / 4, a);
  EXPECT_EQ((4 * a + i) % 4, i);
  EXPECT_EQ(min(i, 3), i);
  EXPECT_EQ(divide_exactly(6 * a * b + 3 * b, 3 * b), 2 * a + 1);
  EXPECT_EQ(stride_of(i * a + b, 0), a);
  EXPECT_EQ(stride_of(i / 2, 0), std::nullopt);
}

TEST(Shape, ReshapingKeepsPositionsAndRoundTripsCancel) {
  const Expr n = Expr::symbol(0);
  const Expr s = Expr::symbol(1);
  const std::vector<std::pair<Shape, Shape>> pairs{
      {{2, 3, 4}, {24}},         {{2, 3, 4}, {4, 6}},        {{6, 1, 4}, {1, 3, 8, 1}},   {{1, 1}, {}},
      {{n, s, 12}, {n * s, 12}}, {{n, s, 12}, {n, s, 3, 4}}, {{n, 6, s}, {2 * n, 3 * s}},
  };
  for (const auto& [left, right] : pairs) {
    for (const auto& [from, to] : {std::pair(left, right), std::pair(right, left)}) {
      SCOPED_TRACE(to_string(from) + " to " + to_string(to));
      const Index at = coords_of(to);
      const Index source = reshape_index(at, to, from);
      EXPECT_EQ(to_string(flatten(source, from)), to_string(flatten(at, to)));
      EXPECT_EQ(to_string(reshape_index(source, from, to)), to_string(at));
    }
  }
}

TEST(Shape, ASymbolicSizeBroadcastsWhenItIsOne) {
  const Shape to{Expr::symbol(0)};
  const Expr position = broadcast_index(coords_of(to), to, {Expr::symbol(1)})[0];
  EXPECT_EQ(evaluate(position, Dims{5, 1}, Dims{3}), 0);
  EXPECT_EQ(evaluate(position, Dims{5, 5}, Dims{3}), 3);
}

}  // namespace
}  // namespace smelt::ir
