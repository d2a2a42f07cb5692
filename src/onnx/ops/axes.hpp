#pragma once

#include <vector>

#include "onnx/context.hpp"

namespace smelt::onnx {

/// The axes in the attribute "axes" or, in later opsets, in the input at `position`. Empty if there are none.
std::vector<int> given_axes(const Context& c, int position, int rank, bool order_matters = false);
/// [begin, end)
std::vector<int> axis_range(int begin, int end);

/// A shape's axes in two groups, as a reduction sees them.
class AxisSplit {
 public:
  AxisSplit(const Shape& shape, const std::vector<int>& chosen_axes);

  Shape kept() const { return kept_part(shape_); }
  Shape chosen() const { return chosen_part(shape_); }
  /// The shape with 1 at the chosen axes.
  Shape collapsed() const { return join(kept(), Shape(chosen().size(), 1)); }
  Index kept_part(const Index& whole) const { return group(whole, false); }
  Index chosen_part(const Index& whole) const { return group(whole, true); }
  Index join(const Index& kept, const Index& chosen) const;
  /// `whole` with other positions at the chosen axes.
  Index replace(const Index& whole, const Index& chosen) const { return join(kept_part(whole), chosen); }

 private:
  Index group(const Index& whole, bool chosen) const;

  Shape shape_;
  std::vector<bool> is_chosen_;
};

/// Makes axis `from` axis `to`, and keeps the others in order.
ValueId move_axis(Context& c, ValueId x, int from, int to);
ValueId reverse_axis(Context& c, ValueId x, int axis);

}  // namespace smelt::onnx
