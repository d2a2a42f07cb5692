#include "onnx/ops/quantize.hpp"

#include "onnx/ops/packed_weights.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

/// A scale or a zero point, checked against the tensor that it belongs to.
class Parameter {
 public:
  Parameter(Context& c, std::optional<ValueId> value, const Shape& shape, const Quantization& quantization)
      : c_(c), value_(value) {
    if (!value || product(c.shape(*value)) == 1) return;
    // The default axis says nothing of a vector, so a parameter of a free length must then be one number.
    if (quantization.axis == 1 && shape.size() < 2 && quantization.block_size == 0) return;
    axis_ = c.axis(quantization.axis, static_cast<int>(shape.size()));
    block_size_ = quantization.block_size;
    if (block_size_ < 0) c.reject("block_size is {}, but must not be negative", block_size_);
    if (block_size_ > 0) {
      const Shape blocks = with(shape, *axis_, ceil_div(nth(shape, *axis_), block_size_));
      value_ = c.conform(*value, blocks, "a blocked scale or zero point");
    } else {
      c.expect_rank(*value, 1, "a scale or zero point");
      c.expect_broadcast(*value, {nth(shape, *axis_)}, "a scale or zero point");
      length_ = nth(shape, *axis_);
    }
  }

  std::optional<Scalar> load(BodyBuilder& b, const Index& at) const {
    if (!value_) return std::nullopt;
    if (!axis_) return c_.load_single(b, *value_);
    if (block_size_ > 0) return b.load(*value_, with(at, *axis_, nth(at, *axis_) / block_size_));
    return c_.load_broadcast(b, *value_, {nth(at, *axis_)}, {length_});
  }

 private:
  const Context& c_;
  std::optional<ValueId> value_;
  std::optional<int> axis_;
  std::int64_t block_size_ = 0;
  Expr length_;
};

ValueId quantize_with(Context& c, ValueId x, const Quantization& quantization, DType dtype, DType precision,
                      bool saturate) {
  if (bits_of(dtype) > 16 && dtype != DType::I32) c.reject("{} is no quantised type", name_of(dtype));
  const Shape shape = c.shape(x);
  const Parameter scale(c, quantization.scale, shape, quantization);
  const Parameter zero(c, quantization.zero, shape, quantization);
  return c.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
    Scalar steps = cast(b.load(x, at), precision);
    if (const auto step = scale.load(b, at)) steps = cast(steps / cast(*step, precision), precision);
    return is_float(dtype) && !saturate ? cast(steps, dtype) : round_and_saturate(steps, zero.load(b, at), dtype);
  });
}

Quantization quantization_of_node(const Context& c) {
  return {c.input(1), c.optional_input(2), c.int_attribute("axis", 1), c.int_attribute("block_size", 0)};
}

// A scale may be a bare exponent or an integer, in which nothing is computed.
DType arithmetic_type(DType scale) { return is_float(scale) && bits_of(scale) >= 16 ? scale : DType::F32; }

ValueId quantize_linear(Context& c) {
  const Quantization quantization = quantization_of_node(c);
  const DType dtype = c.dtype_attribute("output_dtype", quantization.zero ? c.dtype(*quantization.zero) : DType::U8);
  if (quantization.zero && c.dtype(*quantization.zero) != dtype) c.reject("output_dtype is not its zero point's type");
  const DType natural = c.dtype(c.input(0)) == c.dtype(c.input(1)) ? arithmetic_type(c.dtype(c.input(1))) : DType::F32;
  return quantize_with(c, c.input(0), quantization, dtype, arithmetic_type(c.dtype_attribute("precision", natural)),
                       c.flag("saturate", true));
}

ValueId dequantize_linear(Context& c) {
  const DType dtype = c.dtype_attribute("output_dtype", arithmetic_type(c.dtype(c.input(1))));
  if (!is_float(dtype)) c.reject("output_dtype is {}, but must be a float type", name_of(dtype));
  const Quantization quantization = quantization_of_node(c);
  const std::optional<ValueId> packed = dequantize_as_packed(c, c.input(0), quantization, dtype);
  return packed ? *packed : dequantize(c, c.input(0), quantization, dtype);
}

}  // namespace

Scalar round_and_saturate(Scalar steps, std::optional<Scalar> zero, DType dtype) {
  if (dtype == DType::I32) steps = cast(steps, DType::F64);
  if (!is_float(dtype)) steps = apply(Op::Round, steps);
  if (zero) steps = steps + cast(*zero, steps.type());
  return cast(clamp(steps, lowest_of(dtype), highest_of(dtype)), dtype);
}

ValueId dequantize(Context& c, ValueId x, const Quantization& quantization, DType dtype) {
  const Shape shape = c.shape(x);
  const Parameter scale(c, quantization.scale, shape, quantization);
  const Parameter zero(c, quantization.zero, shape, quantization);
  const DType type = ir::register_type(dtype);
  return c.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
    Scalar value = cast(b.load(x, at), type);
    if (const auto offset = zero.load(b, at)) value = value - cast(*offset, type);
    const auto step = scale.load(b, at);
    return step ? value * cast(*step, type) : value;
  });
}

ValueId quantize(Context& c, ValueId x, const Quantization& quantization, DType dtype) {
  return quantize_with(c, x, quantization, quantization.zero ? c.dtype(*quantization.zero) : dtype, DType::F32, true);
}

Values quantize_dynamically(Context& c, ValueId x) {
  // Row by row first, so that the work spreads over threads.
  const auto extreme = [&](Op reduction) {
    ValueId folded = c.cast(x, DType::F32);
    for (const int kept : {std::max(c.rank(x) - 1, 0), 0}) {
      const Shape shape = c.shape(folded);
      if (shape.empty()) break;
      folded = c.reduce(DType::F32, part(shape, 0, kept), part(shape, kept),
                        [&](BodyBuilder& b, const Index& at, const Index& reduced) {
                          return apply(reduction, b.load(folded, joined(at, reduced)));
                        });
    }
    return folded;
  };
  const ValueId low = extreme(Op::ReduceMin);
  const ValueId scale = c.elementwise(DType::F32, {low, extreme(Op::ReduceMax)}, [](const Scalars& ends) {
    const Scalar zero = like(ends[0], 0);
    const Scalar range = max(ends[1], zero) - min(ends[0], zero);
    return select(equal(range, zero), like(range, 1), range) / 255;
  });
  const ValueId zero = c.elementwise(DType::U8, {low, scale}, [](const Scalars& v) {
    return round_and_saturate(-v[0] / v[1], std::nullopt, DType::U8);
  });
  return {quantize(c, x, {scale, zero}, DType::U8), scale, zero};
}

void add_quantize_ops(Registry& ops) {
  for (const std::string domain : {"", "com.microsoft."}) {
    ops.add(domain + "QuantizeLinear", quantize_linear);
    ops.add(domain + "DequantizeLinear", dequantize_linear);
  }
  ops.add("DynamicQuantizeLinear", [](Context& c) { return quantize_dynamically(c, c.float_input(0)); });
}

}  // namespace smelt::onnx
