// Products of quantised tensors, as products of their centred elements. `lift_quantized_products` then makes those
// multiply in 8 bits.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/linear.hpp"
#include "onnx/ops/quantize.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// A parameter with one element for each place along `axis`, which counts from the end, in a shape that broadcasts.
std::optional<ValueId> along(Context& c, std::optional<ValueId> parameter, int axis) {
  if (!parameter) return parameter;
  if (product(c.shape(*parameter)) == 1) return c.reshape(*parameter, {});
  if (c.rank(*parameter) != 1) return parameter;
  return c.reshape(*parameter, joined(c.shape(*parameter), Shape(static_cast<std::size_t>(-axis - 1), 1)));
}

DType sum_type(const Context& c, ValueId a, ValueId b) {
  return is_float(c.dtype(a)) || is_float(c.dtype(b)) ? DType::F32 : DType::I32;
}

ValueId centred(Context& c, ValueId x, std::optional<ValueId> zero, int axis, DType dtype) {
  if (bits_of(c.dtype(x)) > 8) c.reject("it takes 8-bit factors, not {}", name_of(c.dtype(x)));
  if (!zero) return c.cast(x, dtype);
  const Shape shape = c.shape(x);
  const ValueId offset = along(c, zero, axis).value();
  c.expect_broadcast(offset, shape, "a zero point");
  return c.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
    const Scalar element = cast(b.load(x, at), ir::register_type(dtype));
    return element - cast(c.load_broadcast(b, offset, at, shape), element.type());
  });
}

ValueId multiply_centred(Context& c, ValueId a, std::optional<ValueId> a_zero, ValueId b,
                         std::optional<ValueId> b_zero) {
  const DType dtype = sum_type(c, a, b);
  const ValueId first = centred(c, a, a_zero, -2, dtype);
  return broadcast_matmul(c, first, centred(c, b, b_zero, -1, dtype));
}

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
    const Scalar sum = cast(b.load(sums, at), DType::F32);
    const Scalar value = (bias ? sum + load(bias, 0) : sum) * (load(a_scale, 1) * load(b_scale, 1) / load(y_scale, 1));
    return y_zero ? round_and_saturate(value, load(y_zero, 0), dtype) : value;
  });
}

ValueId multiply(Context& c, ValueId a, const Quantization& of_a, ValueId b, const Quantization& of_b,
                 std::optional<ValueId> bias, const std::optional<Quantization>& result) {
  const ValueId sums = multiply_centred(c, a, of_a.zero, b, of_b.zero);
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

ValueId matmul_integer(Context& c) {
  return multiply_centred(c, c.integer_input(0), c.optional_input(2), c.integer_input(1), c.optional_input(3));
}

ValueId convolve_centred(Context& c, ValueId x, std::optional<ValueId> x_zero, ValueId w,
                         std::optional<ValueId> w_zero) {
  c.expect_rank(x, 3, 8, "the input");
  c.expect_rank(w, c.rank(x), "the weights");
  const DType dtype = sum_type(c, x, w);
  const ValueId image = centred(c, x, x_zero, 1 - c.rank(x), dtype);
  return convolve(c, image, centred(c, w, w_zero, -c.rank(w), dtype), {});
}

ValueId qlinear_conv(Context& c) {
  c.expect_rank(c.input(0), 3, 8, "the input");
  const bool channels_last = c.flag("channels_last");
  const ValueId x = channels_last ? move_axis(c, c.input(0), c.rank(c.input(0)) - 1, 1) : c.input(0);
  const ValueId sums = convolve_centred(c, x, c.input(2), c.input(3), c.input(5));
  const int channels = 1 - c.rank(x);
  const ValueId y = rescaled(c, sums, along(c, c.optional_input(8), channels), along(c, c.float_input(1), channels),
                             along(c, c.float_input(4), channels), result_quantization(c, 6, channels));
  return channels_last ? move_axis(c, y, 1, c.rank(y) - 1) : y;
}

ValueId conv_integer(Context& c) {
  return convolve_centred(c, c.integer_input(0), c.optional_input(2), c.integer_input(1), c.optional_input(3));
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
