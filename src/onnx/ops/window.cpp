#include "onnx/ops/window.hpp"
#include "onnx/usage.hpp"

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

Window::Window(Context& c, Shape kernel_sizes)
    : kernel(std::move(kernel_sizes)),
      strides(spatial_attribute(c, "strides", kernel.size(), 1)),
      dilations(spatial_attribute(c, "dilations", kernel.size(), 1)),
      before(kernel.size()),
      after(kernel.size()) {
  if (!c.ints_attribute("kernel_shape").empty()) {
    const Dims declared = spatial_attribute(c, "kernel_shape", kernel.size(), 1);
    for (std::size_t i = 0; i < kernel.size(); ++i) c.require_equal(declared[i], kernel[i], "a size of kernel_shape");
  }
  dismiss(c, {"pads"});  // auto_pad overrules it, and converters write both.
  if (auto_pad_of(c) != "NOTSET") return;
  const Shape pads = ir::to_shape(spatial_attribute(c, "pads", 2 * kernel.size(), 0));
  before = part(pads, 0, static_cast<int>(kernel.size()));
  after = part(pads, static_cast<int>(kernel.size()));
}

void Window::share_padding(std::size_t axis, const Expr& total, bool upper) {
  before[axis] = upper ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

bool Window::may_exceed(std::size_t axis, const Expr& input) const {
  return strides[axis] > 1 && !provably_non_negative(max(input, 1) + before[axis] + after[axis] - span(axis));
}

Shape Window::slide_over(Context& c, const Shape& input, bool is_pool) {
  constexpr const char* kTooSmall = "a spatial size of {} is too small for a window of {}";
  const bool rounds_up = is_pool && c.flag("ceil_mode");
  const std::string_view auto_pad = auto_pad_of(c);
  Shape output;
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    const Expr room = input[i] + before[i] + after[i] - span(i);
    Expr count = room / strides[i] + 1;
    if (auto_pad.starts_with("SAME")) {
      count = ceil_div(input[i], strides[i]);
      share_padding(i, max((count - 1) * strides[i] + span(i) - input[i], 0), auto_pad == "SAME_UPPER");
    } else if (rounds_up) {
      // No window starts in the padding at the far end.
      count = min(ceil_div(room, strides[i]) + 1, ceil_div(input[i] + before[i], strides[i]));
    } else if (is_pool && may_exceed(i, input[i])) {
      // ONNX Runtime rounds towards zero, so a window that overhangs by less than a stride still counts.
      const bool always_counts = provably_non_negative(room - input[i] + strides[i]);
      c.require(room + (always_counts ? 1 : 2) * strides[i] - 1, kTooSmall, {input[i], span(i)});
      count = always_counts ? max(room, 0) / strides[i] + 1 : max(count, ir::is_non_negative(room + strides[i] - 1));
    }
    c.require(is_pool ? count : count - min(input[i], 1), kTooSmall, {input[i], span(i)});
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
