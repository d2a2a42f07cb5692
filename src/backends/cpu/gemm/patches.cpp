#include "backends/cpu/gemm/patches.hpp"

#include <algorithm>
#include <array>
#include <utility>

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
  for (const Axis& a : axes_) {
    if (&a == &axes_.back() && a.has_adjacent_taps()) break;
    for (const std::int64_t outer : std::exchange(piece_offsets_, {})) {
      for (std::int64_t tap = 0; tap < a.taps; ++tap) piece_offsets_.push_back(outer + tap * a.dilation * a.input_step);
    }
  }
}

void Patches::copy_taps(std::int64_t start, std::int64_t taps, std::int64_t count, const float* from,
                        Rows<float> to) const {
  const Axis& a = axes_.back();
  const auto pixels_before = [&](std::int64_t limit) {
    return std::min(count, ceil_div(std::max<std::int64_t>(limit - start, 0), a.stride));
  };
  const std::int64_t first = pixels_before(0);
  const std::int64_t last = std::max(first, pixels_before(a.input_size - taps + 1));
  if (first < last) {
    simd_.copy_rows(to.from(first, 0), {from + (start + first * a.stride) * a.input_step, a.stride * a.input_step},
                    last - first, taps * a.floats_per_tap);
  }
  for (const auto& [begin, end] : {std::pair<std::int64_t, std::int64_t>(0, first), {last, count}}) {
    if (begin == end) continue;
    if (taps == 1) simd_.copy_rows(to.from(begin, 0), {}, end - begin, a.floats_per_tap);
    for (std::int64_t tap = 0; taps > 1 && tap < taps; ++tap) {
      copy_taps(start + begin * a.stride + tap, 1, end - begin, from, to.from(begin, tap * a.floats_per_tap));
    }
  }
}

void Patches::copy_windows(std::size_t axis, const std::int64_t* position, std::int64_t count, const float* from,
                           Rows<float> to) const {
  const Axis& a = axes_[axis];
  const std::int64_t start = position[axis] * a.stride - a.pad;
  const bool is_last = axis + 1 == axes_.size();
  const std::int64_t together = is_last && a.has_adjacent_taps() ? a.taps : 1;
  for (std::int64_t tap = 0; tap < a.taps; tap += together) {
    const std::int64_t at = start + tap * a.dilation;
    const Rows<float> part = to.from(0, tap * a.floats_per_tap);
    if (is_last) {
      copy_taps(at, together, count, from, part);
    } else if (at < 0 || at >= a.input_size) {
      simd_.copy_rows(part, {}, count, a.floats_per_tap);
    } else {
      copy_windows(axis + 1, position, count, from + at * a.input_step, part);
    }
  }
}

template <class Visit>
void Patches::for_each_line(const Memory& memory, std::int64_t first, std::int64_t count, Visit visit) const {
  std::array<std::int64_t, 64> position{};
  for (std::int64_t row = 0; row < count;) {
    std::int64_t image = first + row;
    for (std::size_t i = axes_.size(); i-- > 0; image /= axes_[i].output_size)
      position[i] = image % axes_[i].output_size;
    const std::int64_t run = std::min(count - row, axes_.back().output_size - position[axes_.size() - 1]);
    visit(position.data(), image_.data<const float>(memory) + image * image_.strides[0], row, run);
    row += run;
  }
}

void Patches::copy(const Memory& memory, std::int64_t first, std::int64_t count, Rows<float> to) const {
  for_each_line(memory, first, count,
                [&](const std::int64_t* position, const float* image, std::int64_t row, std::int64_t run) {
                  copy_windows(0, position, run, image, to.from(row, 0));
                });
}

void Patches::locate(const Memory& memory, std::int64_t first, std::int64_t count, Rows<const float*> pieces,
                     Rows<float> spare) const {
  const Axis& last = axes_.back();
  const std::int64_t length = spare.step / piece_count();
  for_each_line(memory, first, count,
                [&](std::int64_t* position, const float* image, std::int64_t row, std::int64_t run) {
                  // The pixels from `begin` to `end` have their whole windows inside the image.
                  std::int64_t begin = 0;
                  std::int64_t end = run;
                  std::int64_t corner = 0;
                  for (std::size_t i = 0; i < axes_.size(); ++i) {
                    const Axis& a = axes_[i];
                    const std::int64_t start = position[i] * a.stride - a.pad;
                    const std::int64_t room = a.input_size - (a.taps - 1) * a.dilation - start;
                    corner += start * a.input_step;
                    if (&a != &last && (start < 0 || room <= 0)) end = 0;
                    if (&a != &last) continue;
                    end = std::min(end, ceil_div(std::max<std::int64_t>(room, 0), a.stride));
                    begin = std::min(end, ceil_div(std::max<std::int64_t>(-start, 0), a.stride));
                  }
                  if (begin > 0) copy_windows(0, position, begin, image, spare.from(row, 0));
                  position[axes_.size() - 1] += end;
                  if (end < run) copy_windows(0, position, run - end, image, spare.from(row + end, 0));
                  const std::int64_t step = last.stride * last.input_step;
                  for (std::int64_t piece = 0; piece < piece_count(); ++piece) {
                    const float** to = pieces.at(piece, row);
                    const std::int64_t offset = corner + piece_offsets_[piece];
                    for (std::int64_t i = 0; i < begin; ++i) to[i] = spare.at(row + i, piece * length);
                    for (std::int64_t i = end; i < run; ++i) to[i] = spare.at(row + i, piece * length);
#pragma omp simd
                    for (std::int64_t i = begin; i < end; ++i) to[i] = image + (offset + i * step);
                  }
                });
}

}  // namespace smelt::backends::cpu
