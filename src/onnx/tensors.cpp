#include "onnx/tensors.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "reference/primitives.hpp"

namespace smelt::onnx {

DType supported_dtype(std::int64_t number) {
  if (const auto dtype = dtype_numbered(number)) return *dtype;
  if (number <= 0) fail(ErrorKind::Model, "the element type is undefined");
  if (number == 14 || number == 15) fail(ErrorKind::Unsupported, "complex numbers are not supported");
  if (number == 27 || number == 28) fail(ErrorKind::Unsupported, "6-bit floats are not supported");
  fail(ErrorKind::Unsupported, "ONNX's element type number {} is not supported", number);
}

Dims integers_of(const Tensor& tensor) {
  const Tensor wide = reference::converted(tensor, DType::I64);
  const std::span<const std::int64_t> values = wide.elements<const std::int64_t>();
  return {values.begin(), values.end()};
}

std::vector<double> numbers_of(const Tensor& tensor) {
  const Tensor wide = reference::converted(tensor, DType::F64);
  const std::span<const double> values = wide.elements<const double>();
  return {values.begin(), values.end()};
}

Tensor integer_tensor(DType dtype, Dims shape, const Dims& values) {
  const Tensor wide(DType::I64, std::move(shape));
  ensure(wide.element_count() == std::ssize(values), "one value for each element");
  std::ranges::copy(values, wide.elements<std::int64_t>().begin());
  return reference::converted(wide, dtype);
}

Tensor float_tensor(Dims shape, const std::vector<double>& values) {
  Tensor tensor(DType::F32, std::move(shape));
  ensure(tensor.element_count() == std::ssize(values), "one value for each element");
  std::ranges::transform(values, tensor.elements<float>().begin(), [](double x) { return static_cast<float>(x); });
  return tensor;
}

}  // namespace smelt::onnx
