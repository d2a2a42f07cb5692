#include <cmath>

#include "backends/harness.hpp"

namespace smelt::backends {
namespace {

using ir::BodyBuilder;
using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

SMELT_BACKEND_SUITE(Irregular);

TEST_P(Irregular, PrefixScans) {
  const ir::Shape shape{3, Expr::symbol(0)};
  const auto scan = [&](Op op, ValueId x) { return build.add(ir::PrefixScan{op}, {x}, {build.dtype(x), shape}); };
  expect("sums", scan(Op::Add, build.transpose(random({shape[1], 3}), {1, 0})), kSum);
  expect("products", scan(Op::Mul, each(random(shape), [](Scalar x) { return x * 0.01 + 1; })), kSum);
  expect("integers", scan(Op::Add, random(shape, DType::I32)));
  check({{5}, {0}, {1}, {2500}});
}

TEST_P(Irregular, ScattersWithRepeatsAndStrays) {
  const Expr n = Expr::symbol(0);
  const ValueId positions = random({n}, DType::I64);
  const auto scatter = [&](std::optional<Op> op, DType dtype) {
    return build.add(ir::Scatter{op}, {random({2, 4}, dtype), positions, random({n}, dtype)}, {dtype, {2, 4}});
  };
  expect("last wins", scatter(std::nullopt, DType::F32));
  expect("bytes", scatter(Op::Add, DType::I8));
  for (const Op op : {Op::Add, Op::Mul, Op::Min, Op::Max})
    expect(std::string(name_of(op)), scatter(op, DType::F32), kSum);
  check({{6}, {0}, {700}});
}

TEST_P(Irregular, SortsStably) {
  const ir::Shape shape{2, Expr::symbol(0)};
  const auto sort = [&](ValueId x, bool descending) {
    return build.add(ir::Sort{descending}, {x}, {DType::I64, build.shape(x)});
  };
  const double nan = std::nan("");
  const ValueId edges = given(tensor_of(DType::F32, {9}, {0., nan, -0., HUGE_VAL, -1, 0., nan, -HUGE_VAL, 1}));
  for (const bool descending : {false, true}) {
    expect("floats", sort(random(shape), descending));
    expect("ties", sort(random(shape, DType::I64), descending));
    expect("edges", sort(edges, descending));
  }
  check({{7}, {0}, {1}, {3000}});
}

TEST_P(Irregular, SuppressesOverlappingBoxes) {
  const Expr n = Expr::symbol(0);
  const ValueId corners = random({3, n, 2});
  const ValueId boxes = build.map(DType::F32, {3, n, 4}, [&](BodyBuilder& b, const Index& at) {
    return b.load(corners, {at[0], at[1], at[2] % 2}) + cast(b.index(at[2] / 2), DType::F32) * 0.5;
  });
  const ValueId candidates =
      build.map(DType::I64, {3}, [&](BodyBuilder& b, const Index& at) { return b.index(n * at[0] / 2); });
  const ValueId threshold = given(tensor_of(DType::F32, {}, {0.3}));
  for (const std::int64_t limit : {4, 1000}) {
    const std::vector inputs{boxes, candidates, threshold, given(integers_of(DType::I64, {}, {limit}))};
    expect("limit " + std::to_string(limit), build.add(ir::Nms{}, inputs, {DType::Bool, {3, n}}));
  }
  check({{10}, {0}, {300}});
}

}  // namespace
}  // namespace smelt::backends
