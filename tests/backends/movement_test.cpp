#include "backends/harness.hpp"
#include "smelt/error.hpp"

namespace smelt::backends {
namespace {

using ir::BodyBuilder;
using ir::Expr;
using ir::Index;
using ir::Scalar;
using ir::ValueId;

SMELT_BACKEND_SUITE(Movement);

Scalar doubled(Scalar x) { return x + x; }

TEST_P(Movement, ViewsAtManyShapes) {
  const Expr a = Expr::symbol(0);
  const Expr b = Expr::symbol(1);
  const ValueId x = random({a, b, 6});
  expect("transpose", build.transpose(x, {2, 0, 1}));
  expect("reshaped transpose", build.reshape(build.transpose(x, {1, 0, 2}), {b, a * 6}));
  expect("stepped slice", each(build.slice(x, 2, 1, 3, 2), doubled));
  expect("reversal", build.slice(x, 1, b - 1, b, -1));
  expect("broadcast column", sum_of(x, random({a, 1, 1})));
  expect("broadcast row", sum_of(x, weights({6})));
  expect("tile", build.move(x, {a, b, 18}, [](const Index& at) { return Index{at[0], at[1], at[2] % 6}; }));
  expect("upsample",
         build.move(x, {a * 2, b * 3, 6}, [](const Index& at) { return Index{at[0] / 2, at[1] / 3, at[2]}; }));
  expect("bytes", build.transpose(random({a, b}, DType::I8), {1, 0}));
  expect("scalar", each(random({}), doubled));
  check({{3, 5}, {1, 1}, {0, 2}, {16, 32}, {2, 1500}, {130, 67}, {3, 5}});
}

TEST_P(Movement, ConcatenatesInPlaceAndByCopy) {
  const Expr n = Expr::symbol(0);
  const ValueId x = random({4, n, 16});
  const ValueId computed = each(x, doubled);
  expect("inner", build.concat({computed, x, build.broadcast(weights({4, 1, 3}), {4, n, 3}), computed}, 2));
  const ValueId nested = build.concat({each(x, [](Scalar a) { return -a; }), weights({4, 2, 16})}, 1);
  expect("nested", each(build.concat({random({4, 0, 16}), nested, x}, 1), doubled));
  expect("outer", build.concat({each(random({n, 5}, DType::I16), doubled), random({2, 5}, DType::I16)}, 0));
  check({{7}, {0}, {64}});
}

TEST_P(Movement, GuardedLoadsReadNothingOutside) {
  const Expr n = Expr::symbol(0);
  const ValueId x = random({n, 21});
  const auto shifted = [&](const ir::Shape& shape, const Expr& down, const Expr& right) {
    return build.map(DType::F32, shape, [&](BodyBuilder& b, const Index& at) {
      const Index from{at[0] - down, at[1] - right};
      return b.load(x, from, b.inside(from, build.shape(x)));
    });
  };
  expect("padded rows", shifted({n + 5, 21}, 2, 0));
  expect("padded all round", shifted({n + 2, 30}, 1, 4));
  expect("far away", shifted({3, 21}, n * (std::int64_t{1} << 36), 0));
  check({{9}, {0}, {300}});
}

TEST_P(Movement, GathersAtComputedIndices) {
  const ValueId table = random({19, 48});
  const ValueId rows = random({33}, DType::I64);
  const ValueId cells = random({19, 25}, DType::I32);
  expect("rows", build.map(DType::F32, {33, 48}, [&](BodyBuilder& b, const Index& at) {
    return b.load(table, {b.as_index(b.load(rows, {at[0]})) + 9, at[1]});
  }));
  expect("columns", build.map(DType::F32, {19, 33}, [&](BodyBuilder& b, const Index& at) {
    return b.load(table, {at[0], b.as_index(b.load(rows, {at[1]})) * 2 + 18});
  }));
  expect("guarded elements", build.map(DType::F32, {19, 25}, [&](BodyBuilder& b, const Index& at) {
    const Scalar cell = b.load(cells, at);
    return b.load(table, {at[0], b.as_index(cell)}, cell >= b.integer(0));
  }));
  check();
}

TEST_P(Movement, FailedCheckNamesItsNodeAndLeavesTheSessionUsable) {
  constexpr std::int64_t kCount = 40'000;
  const ValueId positions = build.input({DType::I64, {kCount}});
  const ValueId table = build.constant(tensor_of(DType::F32, {3}, {10, 20, 30}));
  build.set_origins({"Gather 'lookup'"});
  expect("gather", build.map(DType::F32, {kCount}, [&](BodyBuilder& b, const Index& at) {
    const Scalar position = b.load(positions, at);
    const Scalar valid = b.in_range(b.as_index(position), 3);
    return b.load(table, {b.as_index(b.check(position, valid, "an index is out of range"))}, valid);
  }));
  std::vector<std::int64_t> values(kCount, 2);
  values.back() = std::int64_t{1} << 40;
  try {
    run({integers_of(DType::I64, {kCount}, values)}, {});
    ADD_FAILURE() << "the check passed";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Input);
    EXPECT_NE(std::string(error.what()).find("Gather 'lookup'"), std::string::npos) << error.what();
    EXPECT_NE(std::string(error.what()).find("an index is out of range"), std::string::npos) << error.what();
  }
  values.back() = 1;
  EXPECT_EQ(run({integers_of(DType::I64, {kCount}, values)}, {})[0].elements<float>().back(), 20);
}

TEST_P(Movement, MoreShapesThanPlansAreKept) {
  expect("doubled", each(build.softmax(random({Expr::symbol(0), 3}), 0), doubled), kSum);
  std::vector<ir::Bindings> cases;
  cases.reserve(300);
  for (std::int64_t i = 0; i < 300; ++i) cases.push_back({i % 150});
  check(cases);
}

}  // namespace
}  // namespace smelt::backends
