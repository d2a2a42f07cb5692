#include "backends/cpu/gemm/patches.hpp"

#include <algorithm>
#include <array>

namespace smelt::backends::cpu {

Patches::Patches(const AnchorProblem& problem) : image_(problem.input), axes_(problem.pads.size()) {
  std::int64_t floats = image_.dims[1];
  for (std::size_t i = axes_.size(); i-- > 0; floats *= axes_[i].taps) {
    axes_[i] = {image_.dims[i + 2],
                image_.strides[i + 2],
                problem.output.dims[i + 2],
                problem.weights.dims[i + 2],
                problem.conv->strides[i],
                problem.conv->dilations[i],
                problem.pads[i],
                floats};
  }
}

void Patches::copy_window(std::size_t axis, const std::int64_t* position, const float* from, float* to) const {
  const Axis& a = axes_[axis];
  const std::int64_t start = position[axis] * a.stride - a.pad;
  const bool is_last = axis + 1 == axes_.size();
  if (is_last && a.input_step * a.dilation == a.floats_per_tap && start >= 0 &&
      start + (a.taps - 1) * a.dilation < a.input_size) {
    std::copy_n(from + start * a.input_step, a.taps * a.floats_per_tap, to);
    return;
  }
  for (std::int64_t tap = 0, at = start; tap < a.taps; ++tap, at += a.dilation, to += a.floats_per_tap) {
    if (at < 0 || at >= a.input_size) {
      std::fill_n(to, a.floats_per_tap, 0.F);
    } else if (is_last) {
      std::copy_n(from + at * a.input_step, a.floats_per_tap, to);
    } else {
      copy_window(axis + 1, position, from + at * a.input_step, to);
    }
  }
}

void Patches::copy(const Memory& memory, std::int64_t first, std::int64_t count, Rows<float> to) const {
  std::array<std::int64_t, 64> position{};
  std::int64_t image = first;
  for (std::size_t i = axes_.size(); i-- > 0; image /= axes_[i].output_size) position[i] = image % axes_[i].output_size;
  const auto* images = image_.data<const float>(memory);
  for (std::int64_t row = 0; row < count; ++row) {
    copy_window(0, position.data(), images + image * image_.strides[0], to.at(row, 0));
    std::size_t i = axes_.size();
    while (i > 0 && ++position[i - 1] == axes_[i - 1].output_size) position[--i] = 0;
    if (i == 0) ++image;
  }
}

}  // namespace smelt::backends::cpu
