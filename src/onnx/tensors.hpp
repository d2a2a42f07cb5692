#pragma once

#include <cstdint>
#include <vector>

#include "smelt/tensor.hpp"

// Small host tensors as lists of numbers, and back.
namespace smelt::onnx {

/// The element type with ONNX's `number`. Fails, naming it, if Smelt lacks it.
DType supported_dtype(std::int64_t number);

/// The elements of an integer or Bool tensor.
Dims integers_of(const Tensor& tensor);
/// The elements of any numeric tensor.
std::vector<double> numbers_of(const Tensor& tensor);
/// An integer or Bool tensor.
Tensor integer_tensor(DType dtype, Dims shape, const Dims& values);
Tensor float_tensor(Dims shape, const std::vector<double>& values);

}  // namespace smelt::onnx
