#include "base/small_float.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.hpp"

namespace smelt {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Format {
  int mantissa_bits;
  int bias;
  unsigned sign;
  unsigned largest;   // the encoding of the largest finite value
  unsigned overflow;  // what larger values become
  unsigned nan;

  bool has_infinity() const { return overflow != nan && overflow != largest; }
  bool has_negative_zero() const { return nan != sign; }
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::F16: return {10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00};
    case DType::BF16: return {7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0};
    case DType::F8E4M3FN: return {3, 7, 0x80, 0x7E, 0x7F, 0x7F};
    case DType::F8E4M3FNUZ: return {3, 8, 0x80, 0x7F, 0x80, 0x80};
    case DType::F8E5M2: return {2, 15, 0x80, 0x7B, 0x7C, 0x7E};
    case DType::F8E5M2FNUZ: return {2, 16, 0x80, 0x7F, 0x80, 0x80};
    case DType::F4E2M1: return {1, 1, 0x8, 0x7, 0x7, 0x0};
    default: fail(ErrorKind::Internal, "{} is not a small float type", name_of(dtype));
  }
}

// E8M0 is a bare exponent, with no sign and no zero.
std::uint16_t encode_exponent(double value) {
  if (!(value > 0) || std::isinf(value)) return 0xFF;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return static_cast<std::uint16_t>(std::clamp(exponent + (fraction >= 0.75 ? 127 : 126), 0, 0xFF));
}

}  // namespace

float decode_small_float(DType dtype, std::uint16_t bits) {
  if (dtype == DType::F8E8M0) return bits == 0xFF ? kNan : std::ldexp(1.0F, bits - 127);
  const Format format = format_of(dtype);
  if (!format.has_negative_zero() && bits == format.nan) return kNan;
  const unsigned magnitude = bits & (format.sign - 1);
  float value = kNan;
  if (magnitude <= format.largest) {
    const auto exponent = static_cast<int>(magnitude >> format.mantissa_bits);
    const unsigned one = 1U << format.mantissa_bits;
    const unsigned mantissa = (magnitude & (one - 1)) | (exponent > 0 ? one : 0);
    value = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - format.bias - format.mantissa_bits);
  } else if (format.has_infinity() && magnitude == format.overflow) {
    value = std::numeric_limits<float>::infinity();
  }
  return (bits & format.sign) != 0 ? -value : value;
}

std::uint16_t encode_small_float(DType dtype, double value) {
  if (dtype == DType::F8E8M0) return encode_exponent(value);
  const Format format = format_of(dtype);
  const unsigned sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value)) return static_cast<std::uint16_t>(dtype == DType::F4E2M1 ? format.sign : format.nan | sign);
  unsigned magnitude = format.overflow;
  if (std::isfinite(value)) {
    const int least = 1 - format.bias;
    const int exponent = value == 0 ? least : std::max(std::ilogb(value), least);
    // A mantissa that rounds up carries into the exponent by itself.
    const auto mantissa =
        static_cast<unsigned>(std::rint(std::ldexp(std::abs(value), format.mantissa_bits - exponent)));
    magnitude = (static_cast<unsigned>(exponent - least) << format.mantissa_bits) + mantissa;
    if (magnitude > format.largest) magnitude = format.overflow;
  }
  return static_cast<std::uint16_t>(magnitude == 0 && !format.has_negative_zero() ? 0 : magnitude | sign);
}

}  // namespace smelt
