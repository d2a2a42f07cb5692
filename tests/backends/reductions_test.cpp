#include <cmath>
#include <limits>

#include "backends/harness.hpp"

namespace smelt::backends {
namespace {

using ir::BodyBuilder;
using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

SMELT_BACKEND_SUITE(Reductions);

// All four reductions of a matrix along `axis`, as four rows.
ValueId reduce_all_ways(ir::Builder& build, ValueId x, int axis) {
  const ir::Shape shape = build.shape(x);
  return build.reduce(build.dtype(x), {4, shape[1 - axis]}, {shape[axis]},
                      [&](BodyBuilder& b, const Index& at, const Index& k) {
                        const Scalar term = b.load(x, axis == 0 ? Index{k[0], at[1]} : Index{at[1], k[0]});
                        const Scalar factor = is_float(term.type()) ? term * 0.01 + 1 : term;
                        Scalar result = apply(Op::ReduceSum, term);
                        result = select(b.non_negative(at[0] - 1), apply(Op::ReduceProd, factor), result);
                        result = select(b.non_negative(at[0] - 2), apply(Op::ReduceMin, term), result);
                        return select(b.non_negative(at[0] - 3), apply(Op::ReduceMax, term), result);
                      });
}

ValueId layer_norm(ir::Builder& build, ValueId x, ValueId scale) {
  const ir::Shape shape = build.shape(x);
  return build.reduce(DType::F32, shape, {shape[1]}, [&](BodyBuilder& b, const Index& at, const Index& k) {
    const Scalar count = cast(b.index(shape[1]), DType::F32);
    const Scalar mean = apply(Op::ReduceSum, b.load(x, {at[0], k[0]})) / count;
    const Scalar centred = b.load(x, {at[0], k[0]}) - mean;
    const Scalar deviation = apply(Op::Sqrt, apply(Op::ReduceSum, centred * centred) / count + 1e-3);
    return (b.load(x, at) - mean) / deviation * b.load(scale, {at[1]});
  });
}

TEST_P(Reductions, EachKindOverRaggedSizes) {
  const ir::Shape shape{Expr::symbol(0), Expr::symbol(1)};
  for (const DType type : {DType::F32, DType::F64, DType::I64, DType::U64}) {
    const ValueId x = random(shape, type);
    for (const int axis : {0, 1}) {
      expect(std::string(name_of(type)) + " along " + std::to_string(axis), reduce_all_ways(build, x, axis), kSum,
             {"sum", "product", "min", "max"});
    }
  }
  check({{5, 7}, {1, 1}, {0, 3}, {3, 0}, {33, 16}, {70, 129}, {3, 2500}, {1100, 2}});
}

TEST_P(Reductions, NanAndInfinityAreKept) {
  constexpr std::size_t kSide = 70;
  std::vector<double> values(kSide * kSide, 0.5);
  for (std::size_t i = 0; i < kSide; i += 3) {
    values[i * kSide + i] = i % 2 == 0 ? std::nan("") : std::numeric_limits<double>::infinity();
  }
  const ValueId x = given(tensor_of(DType::F32, {kSide, kSide}, values));
  expect("columns", reduce_all_ways(build, x, 0), kSum);
  expect("rows", reduce_all_ways(build, x, 1), kSum);
  check();
}

TEST_P(Reductions, AnyAndAll) {
  const Expr n = Expr::symbol(0);
  const ValueId x = random({50, n}, DType::Bool);
  for (const Op op : {Op::ReduceMin, Op::ReduceMax}) {
    expect(std::string(name_of(op)),
           build.reduce(DType::Bool, {50}, {n}, [&](BodyBuilder& b, const Index& at, const Index& k) {
             return apply(op, b.load(x, {at[0], k[0]}));
           }));
  }
  check({{3}, {0}, {40}});
}

TEST_P(Reductions, LongSumsStayAccurate) {
  constexpr std::int64_t kLength = 100'003;
  const ValueId x = random({kLength, 4});
  const auto positive = [&](BodyBuilder& b, const Index& index) { return b.load(x, index) * 0.001 + 0.1; };
  expect(
      "all",
      build.reduce(DType::F32, {}, {kLength, 4},
                   [&](BodyBuilder& b, const Index&, const Index& k) { return apply(Op::ReduceSum, positive(b, k)); }),
      {1e-5});
  expect("columns",
         build.reduce(DType::F32, {4}, {kLength},
                      [&](BodyBuilder& b, const Index& at, const Index& k) {
                        return apply(Op::ReduceSum, positive(b, {k[0], at[0]}));
                      }),
         {1e-5});
  check();
}

TEST_P(Reductions, SoftmaxAndNorm) {
  const Expr rows = Expr::symbol(0);
  const Expr columns = Expr::symbol(1);
  const ValueId x = each(random({rows, columns}), [](Scalar a) { return a * 8.; });
  expect("softmax of rows", build.softmax(x, 1), {1e-5});
  expect("softmax of columns", build.softmax(x, 0), {1e-5});
  expect("softmax in the middle", build.softmax(random({2, rows, columns}), 1), {1e-5});
  expect("norm", layer_norm(build, sum_of(x, random({rows, columns})), random({columns})), {1e-5, 1e-5});
  check({{7, 197}, {1, 1}, {100, 3}, {5, 768}, {2, 9000}, {0, 4}, {16, 16}});
}

TEST_P(Reductions, OverSeveralAxes) {
  const ValueId x = random({3, 20, 9, 11});
  const ValueId pixels = build.transpose(random({3, 9, 11, 20}), {0, 3, 1, 2});
  for (const ValueId source : {x, pixels}) {
    expect("global pool",
           build.reduce(DType::F32, {3, 20}, {9, 11},
                        [&](BodyBuilder& b, const Index& at, const Index& k) {
                          return apply(Op::ReduceSum, b.load(source, {at[0], at[1], k[0], k[1]}));
                        }),
           kSum);
    expect("centred channels",
           build.reduce(DType::F32, {3, 20, 9, 11}, {3, 9, 11}, [&](BodyBuilder& b, const Index& at, const Index& k) {
             return b.load(source, at) - apply(Op::ReduceMax, b.load(source, {k[0], at[1], k[1], k[2]}));
           }));
    expect("padded pool",
           build.reduce(DType::F32, {3, 20, 5, 6}, {3, 3}, [&](BodyBuilder& b, const Index& at, const Index& k) {
             const Index from{at[0], at[1], at[2] * 2 + k[0] - 1, at[3] * 2 + k[1] - 1};
             const Scalar inside = b.inside(from, build.shape(source));
             return apply(Op::ReduceMax, select(inside, b.load(source, from, inside), b.constant(DType::F32, -1e30)));
           }));
  }
  expect("invariant term",
         build.reduce(DType::F32, {20}, {4, 5},
                      [&](BodyBuilder& b, const Index& at, const Index&) {
                        return apply(Op::ReduceSum, b.load(x, {0, at[0], 0, 0}));
                      }),
         kSum);
  check();
}

TEST_P(Reductions, ResultIndexesALoad) {
  const ValueId x = random({40, 30});
  const ValueId table = random({30, 30});
  expect("row of the largest",
         build.reduce(DType::F32, {40, 30}, {30}, [&](BodyBuilder& b, const Index& at, const Index& k) {
           const Scalar term = b.load(x, {at[0], k[0]});
           const Scalar is_largest = equal(term, apply(Op::ReduceMax, term));
           const Scalar position = apply(Op::ReduceMin, select(is_largest, b.index(k[0]), b.integer(29)));
           return b.load(table, {b.as_index(position), at[1]});
         }));
  check();
}

}  // namespace
}  // namespace smelt::backends
