// Conversions between element types.
#include <cmath>

#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

constexpr int kFractionBits = 23;
constexpr std::int64_t kHalf = std::int64_t{1} << (kFractionBits - 1);
constexpr std::int64_t kNanExponent = 255;

// Rounds the magnitude to a power of two by carrying from the fraction into the exponent.
Scalar to_power_of_two(Scalar x, std::string_view mode, bool saturates) {
  BodyBuilder& b = *x.builder;
  const auto word = [&](std::int64_t value) { return b.integer(value, DType::U64); };
  const std::int64_t carry = mode == "up" ? 2 * kHalf - 1 : mode == "nearest" ? kHalf : 0;
  const Scalar magnitude = abs(cast(x, DType::F32));
  Scalar exponent = apply(Op::ShiftRight, b.bitcast(magnitude, DType::U64) + word(carry), word(kFractionBits));
  if (saturates) exponent = min(exponent, word(kNanExponent - 1));
  const Scalar bits = max(apply(Op::ShiftLeft, exponent, word(kFractionBits)), word(kHalf));
  const Scalar is_beyond = is_nan(magnitude) | (exponent >= word(kNanExponent));
  return select(is_beyond, like(magnitude, std::numeric_limits<double>::quiet_NaN()), b.bitcast(bits, DType::F32));
}

// ONNX leaves a float that is out of range undefined, and its reference gives 0.
Scalar to_tiny_integer(Scalar x, DType dtype) {
  const Scalar fits = (x > like(x, lowest_of(dtype) - 1)) & (x < like(x, highest_of(dtype) + 1));
  return cast(select(fits, x, like(x, 0)), dtype);
}

ValueId convert_numbers(Context& c, ValueId input, DType dtype) {
  // Only 8-bit floats heed these.
  const bool saturates = c.flag("saturate", true);
  const std::string_view rounding = c.choice("round_mode", {"up", "down", "nearest"});
  if (is_integer(dtype) && bits_of(dtype) < 8 && is_float(c.dtype(input))) {
    return c.elementwise(dtype, {input}, [&](const Scalars& x) { return to_tiny_integer(x[0], dtype); });
  }
  if (!is_float(dtype) || bits_of(dtype) != 8 || dtype == c.dtype(input)) return c.cast(input, dtype);
  return c.elementwise(dtype, {input}, [&](const Scalars& x) {
    if (dtype == DType::F8E8M0) return cast(to_power_of_two(x[0], rounding, saturates), dtype);
    return cast(saturates ? clamp(as_float(x[0]), lowest_of(dtype), highest_of(dtype)) : x[0], dtype);
  });
}

ValueId convert_strings(Context& c, ValueId x, DType dtype) {
  dismiss(c, {"saturate", "round_mode"});  // Only 8-bit floats heed them.
  if (dtype == c.dtype(x)) return x;
  if (is_float(dtype) && bits_of(dtype) == 8) {
    return convert_numbers(c, c.add(ir::HostCall{"from_strings"}, {x}, {DType::F64, c.shape(x)}), dtype);
  }
  return c.add(ir::HostCall{dtype == DType::String ? "to_strings" : "from_strings"}, {x}, {dtype, c.shape(x)});
}

ValueId convert(Context& c, DType dtype) {
  const ValueId x = c.data_input(0);
  const bool has_strings = c.dtype(x) == DType::String || dtype == DType::String;
  return has_strings ? convert_strings(c, x, dtype) : convert_numbers(c, x, dtype);
}

struct FloatLayout {
  int fraction_bits;
  int bias;
};

FloatLayout layout_of(const Context& c, DType dtype) {
  if (dtype == DType::F16) return {10, 15};
  if (dtype == DType::BF16) return {7, 127};
  c.unsupported("it cannot reinterpret {}", name_of(dtype));
}

// A 16-bit float is a 32-bit one with fewer bits, once a power of two has made up for the bias of its exponent.
Scalar to_bits(const Context& c, Scalar x, DType dtype) {
  BodyBuilder& b = *x.builder;
  if (!is_float(dtype)) return cast(x, DType::U64);
  if (bits_of(dtype) >= 32) return b.bitcast(x, DType::U64);
  const auto word = [&](std::int64_t value) { return b.integer(value, DType::U64); };
  const auto [fraction_bits, bias] = layout_of(c, dtype);
  const Scalar bits = b.bitcast(x * std::ldexp(1.0, bias - 127), DType::U64);
  return (apply(Op::ShiftRight, bits, word(16)) & word(0x8000)) |
         (apply(Op::ShiftRight, bits, word(kFractionBits - fraction_bits)) & word(0x7FFF));
}

Scalar from_bits(const Context& c, Scalar bits, DType dtype) {
  BodyBuilder& b = *bits.builder;
  if (!is_float(dtype)) return cast(bits, dtype);
  if (bits_of(dtype) >= 32) return b.bitcast(bits, dtype);
  const auto word = [&](std::int64_t value) { return b.integer(value, DType::U64); };
  const auto [fraction_bits, bias] = layout_of(c, dtype);
  const Scalar magnitude = bits & word(0x7FFF);
  const Scalar is_special = magnitude >= word((2 * bias + 1) << fraction_bits);
  const Scalar wide = apply(Op::ShiftLeft, bits & word(0x8000), word(16)) |
                      apply(Op::ShiftLeft, magnitude, word(kFractionBits - fraction_bits)) |
                      select(is_special, word(kNanExponent << kFractionBits), word(0));
  return b.bitcast(wide, DType::F32) * std::ldexp(1.0, 127 - bias);
}

ValueId bit_cast(Context& c) {
  const ValueId input = c.input(0);
  const DType from = c.dtype(input);
  const DType to = c.dtype_attribute("to");
  if (bits_of(from) != bits_of(to)) c.reject("{} and {} have different widths", name_of(from), name_of(to));
  if (from == to) return input;
  return c.elementwise(to, {input}, [&](const Scalars& x) { return from_bits(c, to_bits(c, x[0], from), to); });
}

}  // namespace

void add_cast_ops(Registry& ops) {
  ops.add("BitCast", bit_cast);
  ops.add("Cast", [](Context& c) { return convert(c, c.dtype_attribute("to")); });
  ops.add("CastLike", [](Context& c) { return convert(c, c.dtype(c.any_input(1))); });
}

}  // namespace smelt::onnx
