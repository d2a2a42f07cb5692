#include "tools/numbers.hpp"

#include <cmath>
#include <cstring>

#include "base/fail.hpp"
#include "base/small_float.hpp"

namespace smelt::tools {
namespace {

// Elements are the low bytes of a word, as on every machine that Smelt supports.
std::uint64_t bits_at(const Tensor& tensor, std::int64_t index) {
  const std::size_t size = size_of(tensor.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tensor.data()) + index * size, size);
  return bits;
}

void set_bits(const Tensor& tensor, std::int64_t index, std::uint64_t bits) {
  const std::size_t size = size_of(tensor.dtype());
  std::memcpy(static_cast<char*>(tensor.data()) + index * size, &bits, size);
}

bool holds_integer(DType dtype, Number value) {
  const bool is_signed = is_signed_integer(dtype);
  const Number end = dtype == DType::Bool ? 2 : std::ldexp(Number{1}, bits_of(dtype) - (is_signed ? 1 : 0));
  return value == std::trunc(value) && value < end && value >= (is_signed ? -end : 0);
}

}  // namespace

Number number_at(const Tensor& tensor, std::int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::F32) return static_cast<const float*>(tensor.data())[index];
  if (dtype == DType::F64) return static_cast<const double*>(tensor.data())[index];
  ensure(dtype != DType::String, "strings are not numbers");
  const std::uint64_t bits = bits_at(tensor, index);
  if (is_float(dtype)) return decode_small_float(dtype, static_cast<std::uint16_t>(bits));
  if (dtype == DType::Bool) return bits != 0 ? 1 : 0;
  const int spare = 64 - bits_of(dtype);
  if (is_signed_integer(dtype)) return static_cast<Number>(static_cast<std::int64_t>(bits << spare) >> spare);
  return static_cast<Number>(bits << spare >> spare);
}

void set_number(const Tensor& tensor, std::int64_t index, Number value) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::F32) {
    static_cast<float*>(tensor.data())[index] = static_cast<float>(value);
  } else if (dtype == DType::F64) {
    static_cast<double*>(tensor.data())[index] = static_cast<double>(value);
  } else if (is_float(dtype)) {
    set_bits(tensor, index, encode_small_float(dtype, static_cast<double>(value)));
  } else if (holds_integer(dtype, value)) {
    const auto bits = static_cast<std::uint64_t>(std::fabs(value));
    const int spare = 64 - bits_of(dtype);
    set_bits(tensor, index, (value < 0 ? -bits : bits) << spare >> spare);
    return;
  }
  if (!is_float(dtype) || (std::isfinite(value) && !std::isfinite(number_at(tensor, index)))) {
    fail(ErrorKind::Input, "element {} is {}, which {} cannot hold", index, static_cast<double>(value), name_of(dtype));
  }
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  const std::int64_t count = tensor.element_count();
  for (std::int64_t i = 0; i < count; ++i) set_number(result, i, number_at(tensor, i));
  return result;
}

}  // namespace smelt::tools
