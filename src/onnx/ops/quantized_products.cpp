// Products of quantised tensors. They run as float products of the centred integers, which every back end has fast
// kernels for, and which are exact as long as a sum stays under 2^24.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/linear.hpp"
#include "onnx/ops/quantize.hpp"
#include "onnx/ops/window.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// Centred 8-bit integers are divided by this, which is exact and keeps their sums within half precision's range.
constexpr double kUnit = 256;
// 256 * 255 * 255 < 2^24
constexpr std::int64_t kLongestExactSum = 256;

// A parameter with one element for each place along `axis`, which counts from the end, in a shape that broadcasts.
std::optional<ValueId> along(Context& c, std::optional<ValueId> parameter, int axis) {
  if (!parameter) return parameter;
  if (product(c.shape(*parameter)) == 1) return c.reshape(*parameter, {});
  if (c.rank(*parameter) != 1) return parameter;
  return c.reshape(*parameter, joined(c.shape(*parameter), Shape(static_cast<std::size_t>(-axis - 1), 1)));
}

ValueId centred(Context& c, ValueId x, std::optional<ValueId> zero, int axis, DType dtype = DType::F32) {
  if (bits_of(c.dtype(x)) > 8) c.reject("it takes 8-bit factors, not {}", name_of(c.dtype(x)));
  Values operands{x};
  if (zero) {
    operands.push_back(*along(c, zero, axis));
    c.expect_broadcast(operands[1], c.shape(x), "a zero point");
  }
  const Shape shape = c.shape(x);
  return c.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
    const auto load = [&](ValueId operand) { return cast(c.load_broadcast(b, operand, at, shape), dtype); };
    return (zero ? load(x) - load(operands[1]) : load(x)) * (1 / kUnit);
  });
}

Scalar in_integer_units(Scalar sum) { return sum * (kUnit * kUnit); }

// (sums + bias) * a_scale * b_scale, quantised if `result` is given.
ValueId rescaled(Context& c, ValueId sums, std::optional<ValueId> bias, std::optional<ValueId> a_scale,
                 std::optional<ValueId> b_scale, const std::optional<Quantization>& result) {
  const Shape shape = c.shape(sums);
  const auto y_scale = result ? along(c, result->scale, static_cast<int>(result->axis)) : std::nullopt;
  const auto y_zero = result ? along(c, result->zero, static_cast<int>(result->axis)) : std::nullopt;
  for (const auto& parameter : {bias, a_scale, b_scale, y_scale, y_zero}) {
    if (parameter) c.expect_broadcast(*parameter, shape, "a scale, zero point or bias");
  }
  const DType dtype = y_zero ? c.dtype(*y_zero) : DType::F32;
  return c.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
    const auto load = [&](std::optional<ValueId> operand, double absent) {
      return operand ? cast(c.load_broadcast(b, *operand, at, shape), DType::F32) : b.constant(DType::F32, absent);
    };
    const Scalar sum = in_integer_units(b.load(sums, at));
    const Scalar value = (bias ? sum + load(bias, 0) : sum) * (load(a_scale, 1) * load(b_scale, 1) / load(y_scale, 1));
    return y_zero ? round_and_saturate(value, load(y_zero, 0), dtype) : value;
  });
}

ValueId multiply(Context& c, ValueId a, const Quantization& of_a, ValueId b, const Quantization& of_b,
                 std::optional<ValueId> bias, const std::optional<Quantization>& result) {
  const ValueId sums = broadcast_matmul(c, centred(c, a, of_a.zero, -2), centred(c, b, of_b.zero, -1));
  return rescaled(c, sums, bias, along(c, of_a.scale, -2), along(c, of_b.scale, -1), result);
}

Quantization result_quantization(const Context& c, int position, int axis) {
  return {c.float_input(position), c.input(position + 1), axis};
}

ValueId qlinear_matmul(Context& c) {
  return multiply(c, c.input(0), quantization_at(c, 1), c.input(3), quantization_at(c, 4), {},
                  result_quantization(c, 6, -2));
}

ValueId qgemm(Context& c) {
  const auto factor = [&](int position, std::string_view flag) {
    c.expect_rank(c.input(position), 2, "a factor");
    return c.flag(flag) ? c.transpose(c.input(position), {1, 0}) : c.input(position);
  };
  Quantization of_a = quantization_at(c, 1);
  const double alpha = c.float_attribute("alpha", 1);
  of_a.scale = c.elementwise(DType::F32, {*of_a.scale}, [&](const Scalars& v) { return v[0] * alpha; });
  const ValueId a = factor(0, "transA");
  return multiply(c, a, of_a, factor(3, "transB"), quantization_at(c, 4), c.optional_input(6),
                  c.has_input(8) ? std::optional(result_quantization(c, 7, -1)) : std::nullopt);
}

ValueId to_integers(Context& c, ValueId sums) {
  return c.elementwise(DType::I32, {sums}, [](const Scalars& v) { return cast(in_integer_units(v[0]), DType::I32); });
}

// The I32 product of centred F32 factors, of which `b` is one matrix. The sum is cut into runs that are exact, and
// those are added as integers.
ValueId exact_product(Context& c, ValueId a, ValueId b) {
  if (provably_non_negative(kLongestExactSum - c.shape(b)[0])) return to_integers(c, broadcast_matmul(c, a, b));
  const Expr depth = c.shape(b)[0];
  const Expr columns = c.shape(b)[1];
  const Shape rows = part(c.shape(a), 0, c.rank(a) - 1);
  c.require_equal(c.shape(a).back(), depth, "the length of the first factor's rows");
  const Expr runs = ceil_div(depth, kLongestExactSum);
  const Expr length = ceil_div(depth, max(runs, 1));
  const ValueId left = c.map(DType::F32, {runs, product(rows), length}, [&](BodyBuilder& body, const Index& at) {
    const Expr k = at[0] * length + at[2];
    return body.load(a, joined(unflatten(at[1], rows), {k}), body.in_range(k, depth));
  });
  const ValueId right = c.map(DType::F32, {runs, length, columns}, [&](BodyBuilder& body, const Index& at) {
    const Expr k = at[0] * length + at[1];
    return body.load(b, {k, at[2]}, body.in_range(k, depth));
  });
  const ValueId partial = to_integers(c, c.matmul(left, right));
  return c.reduce(DType::I32, joined(rows, {columns}), {runs},
                  [&](BodyBuilder& body, const Index& at, const Index& run) {
                    const Expr row = flatten(part(at, 0, static_cast<int>(rows.size())), rows);
                    return apply(Op::ReduceSum, body.load(partial, {run[0], row, at.back()}));
                  });
}

ValueId matmul_integer(Context& c) {
  const bool has_one_matrix = c.rank(c.input(0)) >= 1 && c.rank(c.input(1)) == 2;
  const bool is_short = c.rank(c.input(0)) >= 1 && provably_non_negative(kLongestExactSum - c.shape(c.input(0)).back());
  const DType type = has_one_matrix || is_short ? DType::F32 : DType::F64;
  const ValueId a = centred(c, c.integer_input(0), c.optional_input(2), -2, type);
  const ValueId b = centred(c, c.integer_input(1), c.optional_input(3), -1, type);
  return has_one_matrix ? exact_product(c, a, b) : to_integers(c, broadcast_matmul(c, a, b));
}

ValueId convolve_centred(Context& c, ValueId x, std::optional<ValueId> x_zero, ValueId w, std::optional<ValueId> w_zero,
                         DType type) {
  c.expect_rank(x, 3, 8, "the input");
  c.expect_rank(w, c.rank(x), "the weights");
  return convolve(c, centred(c, x, x_zero, 1 - c.rank(x), type), centred(c, w, w_zero, -c.rank(w), type), {});
}

ValueId qlinear_conv(Context& c) {
  c.expect_rank(c.input(0), 3, 8, "the input");
  const bool channels_last = c.flag("channels_last");
  const ValueId x = channels_last ? move_axis(c, c.input(0), c.rank(c.input(0)) - 1, 1) : c.input(0);
  const ValueId sums = convolve_centred(c, x, c.input(2), c.input(3), c.input(5), DType::F32);
  const int channels = 1 - c.rank(x);
  const ValueId y = rescaled(c, sums, along(c, c.optional_input(8), channels), along(c, c.float_input(1), channels),
                             along(c, c.float_input(4), channels), result_quantization(c, 6, channels));
  return channels_last ? move_axis(c, y, 1, c.rank(y) - 1) : y;
}

// As a product of matrices, because a back end may convolve by a method that rounds.
ValueId exact_convolution(Context& c) {
  c.expect_rank(c.integer_input(0), 3, 8, "the input");
  const int rank = c.rank(c.input(0));
  c.expect_rank(c.integer_input(1), rank, "the weights");
  const Shape filter = c.shape(c.input(1));
  const Shape from = with(c.shape(c.input(0)), 1, filter[1]);
  const ValueId x = centred(c, c.conform(c.input(0), from, "the input"), c.optional_input(2), 1 - rank);
  Window window(c, part(filter, 2));
  const Shape places = joined({from[0]}, window.slide_over(c, part(from, 2)));
  const Shape shape = joined(joined(places, window.kernel), {from[1]});
  const ValueId patches = c.map(DType::F32, shape, [&](BodyBuilder& b, const Index& at) {
    const Index source = window.source(part(at, 1, rank - 1), part(at, rank - 1, 2 * rank - 3));
    return b.load(x, joined({at[0], at.back()}, source), b.inside(source, part(from, 2)));
  });
  const Expr depth = product(part(filter, 1));
  const ValueId weights = move_axis(c, centred(c, c.input(1), c.optional_input(3), -rank), 1, rank - 1);
  const ValueId sums = exact_product(c, c.reshape(patches, joined(places, {depth})),
                                     transpose_matrices(c, c.reshape(weights, {filter[0], depth})));
  return move_axis(c, sums, rank - 1, 1);
}

ValueId conv_integer(Context& c) {
  if (c.int_attribute("group", 1) == 1) return exact_convolution(c);
  const ValueId w = c.integer_input(1);
  const bool is_short = c.rank(w) > 0 && provably_non_negative(kLongestExactSum - product(part(c.shape(w), 1)));
  return to_integers(c, convolve_centred(c, c.integer_input(0), c.optional_input(2), w, c.optional_input(3),
                                         is_short ? DType::F32 : DType::F64));
}

ValueId matmul_integer_to_float(Context& c) {
  const ValueId y = multiply_quantized(c, c.input(0), {c.float_input(2), c.optional_input(4)}, c.input(1),
                                       {c.float_input(3), c.optional_input(5)});
  return add_optional(c, c.cast(y, c.dtype(c.input(2))), c.optional_input(6));
}

ValueId dynamic_quantize_matmul(Context& c) {
  const Values a = quantize_dynamically(c, c.float_input(0));
  return add_optional(c, multiply_quantized(c, a[0], {a[1], a[2]}, c.input(1), quantization_at(c, 2)),
                      c.optional_input(4));
}

ValueId matmul_integer16(Context& c) {
  const bool is_unsigned = c.dtype(c.integer_input(0)) == DType::U16 && c.dtype(c.integer_input(1)) == DType::U16;
  const DType dtype = is_unsigned ? DType::U32 : DType::I32;
  return broadcast_matmul(c, c.cast(c.input(0), dtype), c.cast(c.input(1), dtype));
}

}  // namespace

ValueId multiply_quantized(Context& c, ValueId a, const Quantization& of_a, ValueId b, const Quantization& of_b) {
  return multiply(c, a, of_a, b, of_b, std::nullopt, std::nullopt);
}

void add_quantized_product_ops(Registry& ops) {
  ops.add("QLinearMatMul", qlinear_matmul);
  ops.add("QLinearConv", qlinear_conv);
  ops.add("MatMulInteger", matmul_integer);
  ops.add("ConvInteger", conv_integer);
  ops.add("com.microsoft.QLinearConv", qlinear_conv);
  ops.add("com.microsoft.QGemm", qgemm);
  ops.add("com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float);
  ops.add("com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul);
  ops.add("com.microsoft.MatMulInteger16", matmul_integer16);
}

}  // namespace smelt::onnx
