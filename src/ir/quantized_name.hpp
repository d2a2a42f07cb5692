#pragma once

#include <optional>
#include <string>
#include <vector>

namespace smelt::ir {

/// An ONNX tensor in 8 bits: real = (element - zero) * step, with one of each for all or for each place along `axis`.
struct QuantizedTensor {
  std::string name;
  int axis = 0;
  std::vector<double> steps;
  std::vector<double> zeros;
};

/// The `ValueInfo::name` of a value that holds it. No ONNX tensor has that name, and passes and engine files carry it
/// as they do any.
std::string value_name_of(const QuantizedTensor& tensor);
/// Nothing for any other name.
std::optional<QuantizedTensor> quantized_tensor_named(const std::string& value_name);

}  // namespace smelt::ir
