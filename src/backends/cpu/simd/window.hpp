#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/simd/rows.hpp"

namespace smelt::backends::cpu {

/// One tap of the windows of some pixels.
struct Tap {
  Rows<const float> pixels;
  const float* weights;
};

/// For groups of channels that are narrower than a vector. Each vector of sums holds as many whole groups as fit.
struct NarrowGroups {
  std::int64_t depth;          ///< A group's inputs.
  std::int64_t weight_step;    ///< From one of those to the next.
  std::int64_t inputs;         ///< Those of all the vector's groups.
  const std::int32_t* firsts;  ///< For each lane, the first input of its group.
};

/// Some neighbouring outputs of a depthwise convolution. Each row of the filter slides along one line of the image.
struct Slide {
  Rows<const float* const> lines;  ///< For each row of the filter, all the pixels that it meets.
  Rows<const float> weights;       ///< By tap.
  std::int64_t line_count;
  std::int64_t first;
  std::int64_t channels;  ///< At least a vector's.
};

/// Loads each pixel once for all the taps of a row.
struct SlidingKernel {
  std::int64_t pixels = 0;  ///< The outputs of one call.
  void (*slide)(Rows<float> sums, const Slide& slide) = nullptr;
};

/// Weighted sums over windows of channels-last images, for the instruction set of this processor.
struct WindowKernels {
  /// Each of `channels`, from `first` on, is summed alone. `sums` must be padded to whole vectors.
  void (*depthwise)(Rows<float> sums, std::span<const Tap> taps, std::int64_t pixels, std::int64_t first,
                    std::int64_t channels);
  /// One vector of sums for each pixel.
  void (*grouped)(Rows<float> sums, std::span<const Tap> taps, std::int64_t pixels, std::int64_t first_input,
                  std::int64_t first_weight, const NarrowGroups& groups);
  /// What suits lines of so many outputs. It has no function unless the width and the stride are common ones.
  SlidingKernel (*sliding)(std::int64_t width, std::int64_t stride, std::int64_t outputs);
};

const WindowKernels& window_kernels();

}  // namespace smelt::backends::cpu
