#include "onnx/ops/axes.hpp"

#include <numeric>

namespace smelt::onnx {

std::vector<int> given_axes(const Context& c, int position, int rank, bool order_matters) {
  return c.has_input(position) ? c.axes_input(position, rank, order_matters) : c.axes(c.ints_attribute("axes"), rank);
}

std::vector<int> axis_range(int begin, int end) {
  std::vector<int> axes(static_cast<std::size_t>(std::max(end - begin, 0)));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

AxisSplit::AxisSplit(const Shape& shape, const std::vector<int>& chosen_axes)
    : shape_(shape), is_chosen_(shape.size()) {
  for (const int axis : chosen_axes) nth(is_chosen_, axis) = true;
}

Index AxisSplit::group(const Index& whole, bool chosen) const {
  Index entries;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (is_chosen_[axis] == chosen) entries.push_back(whole[axis]);
  }
  return entries;
}

Index AxisSplit::join(const Index& kept, const Index& chosen) const {
  Index whole;
  auto next_kept = kept.begin();
  auto next_chosen = chosen.begin();
  for (const bool is_chosen : is_chosen_) whole.push_back(is_chosen ? *next_chosen++ : *next_kept++);
  return whole;
}

ValueId move_axis(Context& c, ValueId x, int from, int to) {
  std::vector<int> permutation = axis_range(0, c.rank(x));
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return c.transpose(x, permutation);
}

ValueId reverse_axis(Context& c, ValueId x, int axis) {
  const Expr size = nth(c.shape(x), axis);
  return c.slice(x, axis, size - 1, size, -1);
}

}  // namespace smelt::onnx
