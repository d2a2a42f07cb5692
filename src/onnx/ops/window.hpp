#pragma once

#include <string_view>

#include "onnx/context.hpp"

namespace smelt::onnx {

/// A window that slides over the spatial axes, as the attributes of a convolution or a pooling describe it.
struct Window {
  /// Reads `strides`, `dilations` and `pads`, and checks any `kernel_shape`.
  Window(Context& c, Shape kernel_sizes);

  /// Applies `auto_pad` and `ceil_mode`, and returns how many positions the window has on each axis.
  Shape slide_over(Context& c, const Shape& input, bool is_pool = false);
  /// Whether a pool's only window on this axis can be longer than the padded input, yet yield an element.
  bool may_exceed(std::size_t axis, const Expr& input) const;
  /// The distance from the first tap to just past the last.
  Expr span(std::size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// The input position of a tap.
  Index source(const Index& position, const Index& tap) const;
  /// Shares `total` between the two ends. The odd one goes to the far end if `upper`.
  void share_padding(std::size_t axis, const Expr& total, bool upper);

  Shape kernel;
  Dims strides;
  Dims dilations;
  Shape before;
  Shape after;
};

std::string_view auto_pad_of(const Context& c);
/// An attribute with `count` entries of at least `least`, which is also their default.
Dims spatial_attribute(const Context& c, std::string_view name, std::size_t count, std::int64_t least);

}  // namespace smelt::onnx
