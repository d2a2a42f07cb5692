// 8-bit products with the epilogues that quantisation gives them. Scales are powers of two, so results are exact.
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

Scalar saturate(Scalar steps, DType dtype) {
  if (dtype == DType::F32 || dtype == DType::F16) return steps;
  const double highest = dtype == DType::U8 ? 255 : dtype == DType::I8 ? 127 : 448;
  const double lowest = is_float(dtype) ? -highest : highest - 255;
  if (!is_float(dtype)) steps = apply(Op::Round, steps);
  return cast(min(max(steps, like(steps, lowest)), like(steps, highest)), dtype);
}

class EightBitProducts : public BackendTest {
 protected:
  /// relu(sums * scale + bias [+ residual]) as `dtype`, with the channels along `axis`.
  ValueId requantized(ValueId sums, std::size_t axis, DType dtype, std::optional<DType> residual_type = {}) {
    const ir::Shape shape = build.shape(sums);
    std::vector<double> scales;
    std::vector<double> biases;
    for (int channel = 0; channel < shape[axis].constant(); ++channel) {
      scales.push_back(1.0 / (64 << channel % 3));
      biases.push_back(channel % 23 - 7);
    }
    const ValueId scale = build.constant(tensor_of(DType::F32, {std::ssize(scales)}, scales));
    const ValueId bias = build.constant(tensor_of(DType::F32, {std::ssize(biases)}, biases));
    const ValueId residual = residual_type ? random(shape, *residual_type) : -1;
    return build.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
      Scalar x = cast(b.load(sums, at), DType::F32) * b.load(scale, {at[axis]}) + b.load(bias, {at[axis]});
      if (residual >= 0) x = x + cast(b.load(residual, at), DType::F32) * 0.5;
      return saturate((dtype == DType::U8 ? max(x, like(x, 0)) : x) * 0.5, dtype);
    });
  }

  ValueId product(ValueId a, ValueId b, DType sum = DType::I32) {
    ir::Shape shape = build.shape(a);
    shape.back() = build.shape(b).back();
    return build.add(ir::MatMul{}, {a, b}, {sum, shape});
  }
};

INSTANTIATE_TEST_SUITE_P(, EightBitProducts, testing::Values(Target::Cpu, Target::CpuBaseline, Target::Cuda),
                         target_name);

TEST_P(EightBitProducts, Convolutions) {
  const auto add = [&](const std::string& name, const ir::Shape& x, const Dims& w, const Geometry& g) {
    for (const DType dtype : {DType::U8, DType::I8}) {
      const ValueId sums = convolve(build, {random(x, dtype), weights(w, DType::I8)}, g, DType::I32);
      Dims filter(x.size(), 1);
      filter[0] = 20;
      filter[1] = build.shape(sums)[1].constant();
      // A second product reads the first one's result, which therefore has its channels innermost.
      const ValueId next = weights(filter, DType::I8);
      expect(name, convolve(build, {requantized(sums, 1, dtype), next}, {}, DType::I32));
    }
  };
  add("pointwise", {2, 48, 13, 11}, {128, 48, 1, 1}, {});
  add("strided pointwise", {1, 160, 9, 8}, {40, 160, 1, 1}, {.stride = 2});
  add("3x3", {2, 64, 17, 18}, {64, 64, 3, 3}, {.pad = 1});
  add("deep 3x3", {1, 256, 5, 5}, {96, 256, 3, 3}, {.pad = 1});
  add("odd channels", {1, 37, 9, 10}, {51, 37, 3, 3}, {.stride = 2, .pad = 1});
  add("thin", {1, 16, 21, 20}, {10, 16, 3, 3}, {});
  add("stem", {1, 3, 30, 31}, {32, 3, 7, 7}, {.stride = 2, .pad = 3});
  add("grouped", {1, 128, 8, 8}, {64, 32, 3, 3}, {.pad = 1, .groups = 4});
  add("narrow groups", {1, 256, 6, 7}, {256, 4, 3, 3}, {.pad = 1, .groups = 64});
  add("depthwise", {2, 24, 9, 10}, {24, 1, 3, 3}, {.pad = 1, .groups = 24});
  add("depthwise, three axes", {1, 37, 4, 5, 6}, {37, 1, 3, 2, 3}, {.stride = 2, .pad = 1, .groups = 37});
  add("transposed", {1, 32, 5, 6}, {32, 16, 3, 3}, {.stride = 2, .pad = 1, .transposed = true});
  add("three axes", {1, 16, 4, 5, 6}, {24, 16, 3, 3, 3}, {.pad = 1});
  check();
}

TEST_P(EightBitProducts, LastConvolutionsOfPlanarImages) {
  const auto add = [&](const std::string& name, const ir::Shape& x, const Dims& w, const Geometry& g) {
    for (const auto& [input, result] : {std::pair(DType::U8, DType::F32), {DType::I8, DType::I8}}) {
      const ValueId sums = convolve(build, {random(x, input), weights(w, DType::I8)}, g, DType::I32);
      expect(name, requantized(sums, 1, result));
    }
  };
  add("pointwise", {2, 7, 23, 27}, {18, 7, 1, 1}, {});
  add("3x3", {1, 5, 35, 18}, {6, 5, 3, 3}, {.pad = 1});
  add("stem", {1, 3, 36, 41}, {5, 3, 5, 5}, {.stride = 2, .pad = 2});
  add("dilated groups", {1, 6, 17, 19}, {9, 2, 3, 3}, {.dilation = 2, .pad = 2, .groups = 3});
  add("one axis", {1, 4, 1100}, {4, 4, 3}, {.pad = 1});
  check();
}

TEST_P(EightBitProducts, EveryResultAndResidual) {
  for (const DType dtype : {DType::U8, DType::I8, DType::F8E4M3FN, DType::F16, DType::F32}) {
    for (const auto residual : {std::optional<DType>{}, {DType::I8}, {DType::U8}}) {
      const ValueId sums = product(random({150, 80}, DType::U8), weights({80, 208}, DType::I8));
      expect(std::string(name_of(dtype)), requantized(sums, 1, dtype, residual));
    }
  }
  check();
}

TEST_P(EightBitProducts, MatricesOfAnySize) {
  const Expr rows = Expr::symbol(0);
  expect("odd", requantized(product(random({rows, 77}, DType::I8), weights({77, 51}, DType::I8)), 1, DType::I8));
  expect("deep", requantized(product(random({rows, 2048}, DType::I8), weights({2048, 32}, DType::I8)), 1, DType::I8));
  const ValueId stacks = product(random({3, rows, 40}, DType::U8), random({3, 40, 48}, DType::I8));
  expect("computed factors", requantized(stacks, 2, DType::U8));
  check({{5}, {1}, {333}, {0}});
}

TEST_P(EightBitProducts, SumsAreExactAtTheExtremes) {
  constexpr std::int64_t kDepth = 4608;
  const auto filled = [](DType dtype, const Dims& dims, double value) {
    return tensor_of(dtype, dims, std::vector<double>(static_cast<std::size_t>(element_count(dims)), value));
  };
  for (const double weight : {-128, 127}) {
    const ValueId right = build.constant(filled(DType::I8, {kDepth, 16}, weight));
    expect("unsigned", product(given(filled(DType::U8, {3, kDepth}, 255)), right));
    expect("signed", product(given(filled(DType::I8, {3, kDepth}, -128)), right));
  }
  check();
}

TEST_P(EightBitProducts, FloatFactors) {
  const auto constant = [&](DType dtype, const Dims& dims) {
    std::vector<double> values(static_cast<std::size_t>(element_count(dims)));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * 7 % 13) - 6;
    return build.constant(tensor_of(dtype, dims, values));
  };
  for (const DType dtype : {DType::F8E4M3FN, DType::I8, DType::F16}) {
    const ValueId left = build.cast(random({70, 96}, DType::I8), DType::F8E4M3FN);
    expect("fp8", requantized(product(left, constant(DType::F8E4M3FN, {96, 80}), DType::F32), 1, dtype));
  }
  check();
}

TEST_P(EightBitProducts, AMapStoresItsResultAndTheQuantisedOne) {
  for (const DType dtype : {DType::I8, DType::F8E4M3FN}) {
    const ValueId x = random({3, 11, 192});
    const ValueId centred =
        build.reduce(DType::F32, build.shape(x), {192}, [&](BodyBuilder& b, const Index& at, const Index& k) {
          return b.load(x, at) - apply(Op::ReduceMax, b.load(x, {at[0], at[1], k[0]}));
        });
    const ValueId rows = build.reshape(centred, {33, 192});
    expect("real", centred);
    expect("quantised", build.map(dtype, {33, 192}, [&](BodyBuilder& b, const Index& at) {
      return saturate(b.load(rows, at) * 256, dtype);
    }));
  }
  check();
}

}  // namespace
}  // namespace smelt::backends
