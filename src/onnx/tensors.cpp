#include "onnx/tensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/fail.hpp"
#include "base/small_float.hpp"

namespace smelt::onnx {
namespace {

std::uint64_t bits_at(const Tensor& tensor, std::size_t position) {
  const std::size_t size = size_of(tensor.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(tensor.data()) + position * size, size);
  return bits;
}

std::int64_t integer_at(const Tensor& tensor, std::size_t position) {
  const int spare = is_signed_integer(tensor.dtype()) ? 64 - bits_of(tensor.dtype()) : 0;
  return static_cast<std::int64_t>(bits_at(tensor, position) << spare) >> spare;
}

double number_at(const Tensor& tensor, std::size_t position) {
  const DType dtype = tensor.dtype();
  const std::uint64_t bits = bits_at(tensor, position);
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (is_float(dtype)) return decode_small_float(dtype, static_cast<std::uint16_t>(bits));
  return dtype == DType::U64 ? static_cast<double>(bits) : static_cast<double>(integer_at(tensor, position));
}

}  // namespace

DType supported_dtype(std::int64_t number) {
  if (const auto dtype = dtype_numbered(number)) return *dtype;
  if (number <= 0) fail(ErrorKind::Model, "the element type is undefined");
  if (number == 14 || number == 15) fail(ErrorKind::Unsupported, "complex numbers are not supported");
  if (number == 27 || number == 28) fail(ErrorKind::Unsupported, "6-bit floats are not supported");
  fail(ErrorKind::Unsupported, "ONNX's element type number {} is not supported", number);
}

Dims integers_of(const Tensor& tensor) {
  Dims values(static_cast<std::size_t>(tensor.element_count()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = integer_at(tensor, i);
  return values;
}

std::vector<double> numbers_of(const Tensor& tensor) {
  std::vector<double> values(static_cast<std::size_t>(tensor.element_count()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = number_at(tensor, i);
  return values;
}

Tensor integer_tensor(DType dtype, Dims shape, const Dims& values) {
  Tensor tensor(dtype, std::move(shape));
  ensure(tensor.element_count() == std::ssize(values), "one value for each element");
  const std::size_t size = size_of(dtype);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t bits = static_cast<std::uint64_t>(values[i]) & (~std::uint64_t{0} >> (64 - bits_of(dtype)));
    std::memcpy(static_cast<std::byte*>(tensor.data()) + i * size, &bits, size);
  }
  return tensor;
}

Tensor float_tensor(Dims shape, const std::vector<double>& values) {
  Tensor tensor(DType::F32, std::move(shape));
  ensure(tensor.element_count() == std::ssize(values), "one value for each element");
  std::ranges::transform(values, tensor.elements<float>().begin(), [](double x) { return static_cast<float>(x); });
  return tensor;
}

}  // namespace smelt::onnx
