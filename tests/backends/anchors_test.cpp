#include <cmath>
#include <numbers>

#include "backends/convolve.hpp"
#include "backends/harness.hpp"

namespace smelt::backends {
namespace {

using ir::BodyBuilder;
using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

SMELT_BACKEND_SUITE(Anchors);

Scalar relu(Scalar x) { return max(x, like(x, 0)); }
Scalar silu(Scalar x) { return x * apply(Op::Sigmoid, x); }

TEST_P(Anchors, ConvolutionGeometries) {
  const auto add = [&](const std::string& name, const ir::Shape& x, const Dims& w, const Geometry& g) {
    const ValueId bias = weights({g.transposed ? w[1] * g.groups : w[0]});
    expect(name, convolve(build, {random(x), weights(w), bias}, g), kSum);
  };
  add("pointwise", {2, 24, 7, 9}, {40, 24, 1, 1}, {});
  add("strided pointwise", {1, 16, 9, 8}, {19, 16, 1, 1}, {.stride = 2});
  add("one pixel", {1, 96, 1, 1}, {4, 96, 1, 1}, {});
  add("3x3", {2, 16, 13, 10}, {32, 16, 3, 3}, {.pad = 1});
  add("wide 3x3", {1, 72, 17, 22}, {50, 72, 3, 3}, {.pad = 1});
  add("unpadded 3x3", {2, 32, 20, 19}, {32, 32, 3, 3}, {});
  add("stem", {1, 3, 30, 31}, {16, 3, 7, 7}, {.stride = 2, .pad = 3});
  add("patches", {1, 3, 16, 24}, {20, 3, 8, 8}, {.stride = 8});
  add("dilated", {1, 5, 12, 12}, {7, 5, 3, 2}, {.dilation = 3, .pad = 2});
  add("grouped", {2, 24, 8, 8}, {18, 8, 3, 3}, {.pad = 1, .groups = 3});
  add("depthwise", {2, 40, 11, 15}, {40, 1, 5, 5}, {.pad = 2, .groups = 40});
  add("strided depthwise", {1, 19, 12, 13}, {19, 1, 3, 3}, {.stride = 2, .pad = 1, .groups = 19});
  add("depth multiplier", {1, 4, 6, 6}, {8, 1, 3, 3}, {.groups = 4});
  add("1-D", {2, 8, 50}, {12, 8, 5}, {.dilation = 2, .pad = 4});
  add("3-D", {1, 4, 5, 6, 7}, {8, 4, 3, 3, 3}, {.stride = 2, .pad = 1});
  add("padding past the filter", {1, 4, 3, 3}, {4, 4, 2, 2}, {.pad = 4});
  add("cropped", {1, 4, 9, 9}, {4, 4, 3, 3}, {.pad = -1, .extra = -2});
  add("transposed", {2, 16, 5, 6}, {16, 8, 4, 4}, {.stride = 2, .pad = 1, .transposed = true});
  add("grouped transposed", {1, 6, 4, 4}, {6, 2, 3, 3}, {.stride = 3, .groups = 2, .transposed = true, .extra = 2});
  add("dilated transposed 1-D", {1, 5, 9}, {5, 3, 3}, {.stride = 2, .dilation = 2, .pad = 1, .transposed = true});
  expect("fed filters", convolve(build, {random({1, 8, 6, 6}), random({16, 8, 3, 3})}, {.pad = 1}), kSum);
  expect("constant image", convolve(build, {weights({1, 8, 6, 6}), random({5, 8, 3, 3}), random({5})}, {}), kSum);
  expect("double", convolve(build, {random({1, 3, 6, 6}, DType::F64), weights({4, 3, 3, 3}, DType::F64)}, {.pad = 1}),
         {1e-13, 1e-13});
  check();
}

TEST_P(Anchors, ConvolutionsAtManyShapes) {
  const ValueId x = random({Expr::symbol(0), 16, Expr::symbol(1), Expr::symbol(2)});
  const ValueId first = each(convolve(build, {x, weights({16, 16, 3, 3}), weights({16})}, {.pad = 1}), silu);
  const ValueId half = build.slice(first, 1, 8, 8);
  const ValueId second = sum_of(convolve(build, {half, weights({8, 1, 3, 3})}, {.pad = 1, .groups = 8}), half);
  const ValueId third = convolve(build, {second, weights({24, 8, 1, 1})}, {});
  const ValueId joined = each(build.concat({first, second, third}, 1), [](Scalar a) { return a * 0.1; });
  expect("block", convolve(build, {joined, weights({10, 48, 3, 3})}, {.stride = 2, .pad = 1}), kSum);
  check({{1, 8, 8}, {2, 5, 11}, {0, 4, 4}, {1, 1, 1}, {1, 24, 21}, {1, 8, 8}});
}

TEST_P(Anchors, MatMulsAtManyShapes) {
  const Expr m = Expr::symbol(0);
  const Expr k = Expr::symbol(1);
  const Expr n = Expr::symbol(2);
  const ValueId a = random({2, m, k});
  expect("batched", build.matmul(a, random({2, k, n})), kSum);
  expect("shared right", build.matmul(a, random({k, n})), kSum);
  expect("transposed", build.matmul(build.transpose(random({k, m}), {1, 0}), build.transpose(random({n, k}), {1, 0})),
         kSum);
  expect("broadcast left", build.matmul(build.broadcast(random({1, m, k}), {3, m, k}), random({3, k, n})), kSum);
  expect(
      "weights",
      build.add(ir::MatMul{{true}}, {random({2, m, 70}), weights({70, 37}), weights({37})}, {DType::F32, {2, m, 37}}),
      kSum);
  expect("fed bias", build.add(ir::MatMul{{true}}, {a, random({k, n}), random({n})}, {DType::F32, {2, m, n}}), kSum);
  expect("integers", build.matmul(random({m, k}, DType::I32), random({k, n}, DType::I32)));
  check({{5, 7, 9}, {1, 1, 1}, {1, 300, 50}, {3, 0, 4}, {0, 3, 4}, {67, 33, 1}, {50, 64, 48}, {13, 1100, 17}});
}

TEST_P(Anchors, SmallFloatsAreSummedAsFloats) {
  // Sums that differ in their last bits may round to neighbouring small floats.
  for (const auto& [dtype, last_place] : {std::pair(DType::F16, 0x1p-10), std::pair(DType::BF16, 0x1p-7)}) {
    const std::vector inputs{random({1, 16, 6, 7}, dtype), weights({24, 16, 3, 3}, dtype), weights({24}, dtype)};
    expect("conv", each(convolve(build, inputs, {.pad = 1}), relu), {last_place, 1e-4});
    expect("matmul", build.matmul(random({9, 200}, dtype), random({200, 16}, dtype)), {last_place, 1e-4});
  }
  check();
}

TEST_P(Anchors, Attention) {
  const auto heads = [&](const std::vector<int>& order) {
    const ValueId projected = build.matmul(random({2, 19, 8}), weights({8, 48}));
    return build.transpose(build.reshape(projected, {2, 19, 3, 16}), order);
  };
  const ValueId scores =
      each(build.matmul(heads({0, 2, 1, 3}), heads({0, 2, 3, 1})), [](Scalar x) { return x * 0.25; });
  const ValueId mixed = build.matmul(build.softmax(sum_of(scores, random({2, 1, 1, 19})), 3), heads({0, 2, 1, 3}));
  const ValueId merged = build.reshape(build.transpose(mixed, {0, 2, 1, 3}), {2, 19, 48});
  expect("attention", build.matmul(merged, weights({48, 5})), kSum);
  check();
}

TEST_P(Anchors, EpiloguesKeepNanAndInfinity) {
  const std::vector<std::pair<std::string, std::function<Scalar(Scalar)>>> activations{
      {"relu", relu},
      {"silu", silu},
      {"clip", [](Scalar x) { return min(max(x, like(x, -0.5)), like(x, 2)); }},
      {"sigmoid", [](Scalar x) { return apply(Op::Sigmoid, x); }},
      {"leaky", [](Scalar x) { return select(x < like(x, 0), x * 0.1, x); }},
      {"gelu", [](Scalar x) { return x * (apply(Op::Erf, x / std::numbers::sqrt2) + 1.) * 0.5; }},
      {"not quite gelu", [](Scalar x) { return x * (apply(Op::Erf, x / 1.5) + 1.) * 0.5; }},
      {"square", [](Scalar x) { return x * x + x; }}};
  std::vector<double> offsets(21, 0.25);
  offsets[3] = std::nan("");
  offsets[4] = HUGE_VAL;
  offsets[20] = -HUGE_VAL;
  const ValueId bias = build.constant(tensor_of(DType::F32, {21}, offsets));
  const ValueId x = random({1, 8, 5, 7});
  const ValueId residual = random({1, 21, 5, 7});
  const auto conv = [&] { return convolve(build, {x, weights({21, 8, 3, 3}), bias}, {.pad = 1}); };
  for (const auto& [name, activation] : activations) expect(name, each(conv(), activation), kSum);
  expect("residual, relu", each(sum_of(conv(), residual), relu), kSum);
  expect("silu, residual", sum_of(each(conv(), silu), conv()), kSum);
  expect("offset for each row", sum_of(conv(), random({5, 1})), kSum);
  expect("matmul", each(sum_of(sum_of(build.matmul(random({9, 8}), weights({8, 21})), bias), random({9, 21})), relu),
         kSum);
  expect("to bool", build.cast(each(conv(), relu), DType::Bool));
  check();
}

TEST_P(Anchors, NanInAnImageSpoilsOnlyItsNeighbours) {
  std::vector<double> values(std::size_t{32} * 24 * 24, 0.125);
  values[5 * 24 + 6] = std::nan("");
  values[17 * 24 + 23] = HUGE_VAL;
  const ValueId x = given(tensor_of(DType::F32, {1, 32, 24, 24}, values));
  expect("3x3", each(convolve(build, {x, weights({32, 32, 3, 3})}, {.pad = 1}), relu), kSum);
  check();
}

}  // namespace
}  // namespace smelt::backends
