#pragma once

#include <optional>
#include <vector>

#include "onnx/context.hpp"

namespace smelt::onnx {

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, with the statistics taken over `axes`.
struct Norm {
  ValueId x = 0;
  std::vector<int> axes;
  double epsilon = 0;
  /// Both are broadcast to the shape of x.
  std::optional<ValueId> scale{};
  std::optional<ValueId> bias{};
  /// If false the mean counts as 0, which gives a root-mean-square norm.
  bool is_centred = true;

  /// One Map. Its type is that of x unless given.
  ValueId result(Context& c, std::optional<DType> dtype = {}) const;
  // These keep the axes, with a size of 1.
  ValueId mean(Context& c, DType dtype) const;
  ValueId variance(Context& c, DType dtype) const;
  ValueId inverse_deviation(Context& c, DType dtype) const;
};

ValueId log_softmax(Context& c, ValueId x, int axis);

}  // namespace smelt::onnx
