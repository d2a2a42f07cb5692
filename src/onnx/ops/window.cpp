#include "onnx/ops/window.hpp"

#include <algorithm>

namespace smelt::onnx {

std::string_view auto_pad_of(const Context& c) {
  return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Dims spatial_attribute(const Context& c, std::string_view name, std::size_t count, std::int64_t least) {
  Dims entries = c.ints_attribute(name);
  if (entries.empty()) entries.assign(count, least);
  if (entries.size() != count ||
      std::ranges::any_of(entries, [&](std::int64_t x) { return x < least || x > INT32_MAX; })) {
    c.reject("its attribute '{}' must hold {} numbers of at least {}", name, count, least);
  }
  return entries;
}

Window::Window(const Context& c, Shape kernel_sizes)
    : kernel(std::move(kernel_sizes)),
      strides(spatial_attribute(c, "strides", kernel.size(), 1)),
      dilations(spatial_attribute(c, "dilations", kernel.size(), 1)),
      before(kernel.size()),
      after(kernel.size()) {
  if (auto_pad_of(c) != "NOTSET") return;
  const Shape pads = ir::to_shape(spatial_attribute(c, "pads", 2 * kernel.size(), 0));
  before = part(pads, 0, static_cast<int>(kernel.size()));
  after = part(pads, static_cast<int>(kernel.size()));
}

void Window::share_padding(std::size_t axis, const Expr& total, bool upper) {
  before[axis] = upper ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

Shape Window::slide_over(Context& c, const Shape& input) {
  const std::string_view auto_pad = auto_pad_of(c);
  Shape output;
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    const Expr room = input[i] + before[i] + after[i] - span(i);
    Expr count = room / strides[i] + 1;
    if (auto_pad.starts_with("SAME")) {
      count = ceil_div(input[i], strides[i]);
      share_padding(i, max((count - 1) * strides[i] + span(i) - input[i], 0), auto_pad == "SAME_UPPER");
    } else if (c.flag("ceil_mode")) {
      // No window starts in the padding at the far end.
      count = min(ceil_div(room, strides[i]) + 1, ceil_div(input[i] + before[i], strides[i]));
    }
    c.require(count, "a spatial size of {} is too small for a window of {}", {input[i], span(i)});
    output.push_back(provably_non_negative(count) ? count : max(count, 0));
  }
  return output;
}

Index Window::source(const Index& position, const Index& tap) const {
  Index index;
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    index.push_back(position[i] * strides[i] + tap[i] * dilations[i] - before[i]);
  }
  return index;
}

}  // namespace smelt::onnx
