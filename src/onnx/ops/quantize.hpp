#pragma once

#include <optional>

#include "onnx/context.hpp"

namespace smelt::onnx {

/// real = (quantised - zero) * scale
struct Quantization {
  std::optional<ValueId> scale;  ///< 1 if absent.
  std::optional<ValueId> zero;   ///< 0 if absent.
  std::int64_t axis = 1;         ///< For parameters of more than one element.
  std::int64_t block_size = 0;   ///< If positive, the parameters have the tensor's rank.
};

/// The scale at input `position` and the zero point after it.
inline Quantization quantization_at(const Context& c, int position, std::int64_t axis = 1) {
  return {c.float_input(position), c.optional_input(position + 1), axis};
}

/// An element of `dtype` for a real value that is already divided by its scale.
Scalar round_and_saturate(Scalar steps, std::optional<Scalar> zero, DType dtype);

ValueId dequantize(Context& c, ValueId x, const Quantization& quantization, DType dtype = DType::F32);
/// The result has the zero point's type, or `dtype` if there is none.
ValueId quantize(Context& c, ValueId x, const Quantization& quantization, DType dtype);
/// DynamicQuantizeLinear's three outputs.
Values quantize_dynamically(Context& c, ValueId x);

/// The F32 product of two quantised matrices, or stacks of them. Vectors of parameters follow the rows of `a` and the
/// columns of `b`.
ValueId multiply_quantized(Context& c, ValueId a, const Quantization& of_a, ValueId b, const Quantization& of_b);

}  // namespace smelt::onnx
