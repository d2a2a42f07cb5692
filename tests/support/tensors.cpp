#include "support/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/fail.hpp"
#include "reference/evaluate.hpp"
#include "reference/primitives.hpp"

namespace smelt::testing {

Tensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed, double low, double high) {
  std::mt19937_64 random(seed);
  Tensor values(DType::F64, shape);
  for (double& value : values.elements<double>()) {
    const double unit = static_cast<double>(random() >> 11U) * 0x1p-53;
    value = dtype == DType::Bool ? std::floor(2 * unit) : low + unit * (high - low);
    if (is_integer(dtype)) value = std::floor(value);
  }
  return reference::converted(values, dtype);
}

Tensor tensor_of(DType dtype, const Dims& shape, const std::vector<double>& values) {
  ensure(std::ssize(values) == element_count(shape), "a test gives one value for each element");
  const Tensor wide(DType::F64, shape);
  std::ranges::copy(values, wide.elements<double>().begin());
  return reference::converted(wide, dtype);
}

std::vector<double> values_of(const Tensor& tensor) {
  const Tensor wide = reference::converted(tensor, DType::F64);
  return {wide.elements<double>().begin(), wide.elements<double>().end()};
}

::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << "got " << name_of(actual.dtype()) << " " << to_string(actual.shape())
                                         << ", expected " << name_of(expected.dtype()) << " "
                                         << to_string(expected.shape());
  }
  const std::vector<double> got = values_of(actual);
  const std::vector<double> wanted = values_of(expected);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double allowed = tolerance * std::max(1.0, std::abs(wanted[i]));
    if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << got[i] << ", expected " << wanted[i];
  }
  return ::testing::AssertionSuccess();
}

std::vector<Tensor> run_reference(const ir::Graph& graph, const std::vector<Tensor>& inputs, ir::Bindings symbols) {
  std::vector<Tensor> outputs;
  for (const Value& output : reference::evaluate(graph, std::vector<Value>(inputs.begin(), inputs.end()), symbols)) {
    outputs.push_back(std::get<Tensor>(output));
  }
  return outputs;
}

::testing::AssertionResult fails_with(ErrorKind kind, const std::string& text, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string(error.what()).find(text) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "failed with kind " << static_cast<int>(error.kind()) << ": "
                                         << error.what();
  }
  return ::testing::AssertionFailure() << "nothing failed";
}

}  // namespace smelt::testing
