#include "backends/cpu/simd/window.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/window.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

// With `kIsWhole` false, the one vector has only `channels` lanes.
template <int kPixels, int kVectors, bool kIsWhole>
HWY_NOINLINE void depthwise_tile(Rows<float> out, std::span<const Tap> taps, std::int64_t pixel, std::int64_t first,
                                 std::int64_t channels) {
  Floats sums[kPixels][kVectors];
  for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
  for (const Tap& tap : taps) {
    const Rows<const float> in{tap.pixels.at(pixel, first), tap.pixels.step};
    SMELT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Floats weights = load(tap.weights + first + v * kLanes);
      SMELT_UNROLL for (int p = 0; p < kPixels; ++p) {
        const Floats x = kIsWhole ? load(in.at(p, v * kLanes)) : load_first(in.at(p, 0), channels);
        sums[p][v] = hn::MulAdd(x, weights, sums[p][v]);
      }
    }
  }
  for_each_sum(sums, [&](Floats& sum, int p, int i) HWY_ATTR { store(sum, out.at(pixel + p, i)); });
}

template <int kPixels, int kVectors, bool kIsWhole = true>
HWY_INLINE void depthwise_strip(Rows<float> out, std::span<const Tap> taps, std::int64_t pixel, std::int64_t pixels,
                                std::int64_t first, std::int64_t channels) {
  for (; pixel + kPixels <= pixels; pixel += kPixels) {
    depthwise_tile<kPixels, kVectors, kIsWhole>(out, taps, pixel, first, channels);
  }
  if constexpr (kPixels > 1) {
    depthwise_strip<kPixels / 2, kVectors, kIsWhole>(out, taps, pixel, pixels, first, channels);
  }
}

void depthwise(Rows<float> sums, std::span<const Tap> taps, std::int64_t pixels, std::int64_t first,
               std::int64_t channels) {
  for (std::int64_t done = 0; done < channels;) {
    const Rows<float> out = sums.from(0, done);
    const std::int64_t left = channels - done;
    if (left >= 4 * kLanes) {
      depthwise_strip<kHas32Registers ? 4 : 3, 4>(out, taps, 0, pixels, first + done, left);
      done += 4 * kLanes;
    } else if (left >= 2 * kLanes) {
      depthwise_strip<4, 2>(out, taps, 0, pixels, first + done, left);
      done += 2 * kLanes;
    } else {
      if (left >= kLanes) depthwise_strip<8, 1>(out, taps, 0, pixels, first + done, left);
      if (left < kLanes) depthwise_strip<8, 1, false>(out, taps, 0, pixels, first + done, left);
      done += kLanes;
    }
  }
}

template <int kPixels>
void grouped_strip(Rows<float> out, std::span<const Tap> taps, std::int64_t pixel, std::int64_t pixels,
                   std::int64_t first_input, std::int64_t first_weight, const NarrowGroups& groups) {
  const Ints firsts = hn::LoadU(kInts, groups.firsts);
  for (; pixel + kPixels <= pixels; pixel += kPixels) {
    Floats sums[kPixels][1];
    for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
    for (const Tap& tap : taps) {
      Floats in[kPixels];
      SMELT_UNROLL for (int p = 0; p < kPixels; ++p) {
        in[p] = load_first(tap.pixels.at(pixel + p, first_input), groups.inputs);
      }
      Ints sources = firsts;
      for (std::int64_t k = 0; k < groups.depth; ++k, sources = hn::Add(sources, hn::Set(kInts, 1))) {
        const Floats weights = load(tap.weights + first_weight + k * groups.weight_step);
        const auto indices = hn::IndicesFromVec(kFloats, sources);
        SMELT_UNROLL for (int p = 0; p < kPixels; ++p) {
          sums[p][0] = hn::MulAdd(hn::TableLookupLanes(in[p], indices), weights, sums[p][0]);
        }
      }
    }
    for_each_sum(sums, [&](Floats& sum, int p, int) HWY_ATTR { store(sum, out.at(pixel + p, 0)); });
  }
  if constexpr (kPixels > 1) {
    if (pixel < pixels) grouped_strip<kPixels / 2>(out, taps, pixel, pixels, first_input, first_weight, groups);
  }
}

void grouped(Rows<float> sums, std::span<const Tap> taps, std::int64_t pixels, std::int64_t first_input,
             std::int64_t first_weight, const NarrowGroups& groups) {
  grouped_strip<kHas32Registers ? 8 : 4>(sums, taps, 0, pixels, first_input, first_weight, groups);
}

template <int kWidth, int kStride, int kPixels>
void slide(Rows<float> out, const Slide& given) {
  const Slide s = given;  // The stores below might change the original, for all that the compiler knows.
  for (std::int64_t done = 0; done < s.channels; done += kLanes) {
    // The last vector overlaps its neighbour.
    const std::int64_t column = std::min(done, s.channels - kLanes);
    const std::int64_t channel = s.first + column;
    Floats sums[kPixels][1];
    for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
    for (std::int64_t line = 0; line < s.line_count; ++line) {
      const float* const* pixels = s.lines.at(line, 0);
      Floats weights[kWidth];
      SMELT_UNROLL for (int tap = 0; tap < kWidth; ++tap) weights[tap] =
          load(s.weights.at(line * kWidth + tap, channel));
#pragma GCC unroll 32
      for (int i = 0; i < (kPixels - 1) * kStride + kWidth; ++i) {
        const Floats x = load(pixels[i] + channel);
        SMELT_UNROLL for (int p = 0; p < kPixels; ++p) {
          const int tap = i - p * kStride;
          if (tap >= 0 && tap < kWidth) sums[p][0] = hn::MulAdd(x, weights[tap], sums[p][0]);
        }
      }
    }
    for_each_sum(sums, [&](Floats& sum, int p, int) HWY_ATTR { store(sum, out.at(p, column)); });
  }
}

// Images come in multiples of 7 about as often as of 8.
template <int kWidth, int kStride>
SlidingKernel sliding_for(std::int64_t outputs) {
  if ((outputs + 6) / 7 * 7 < (outputs + 7) / 8 * 8) return {7, slide<kWidth, kStride, 7>};
  return {8, slide<kWidth, kStride, 8>};
}

template <int kWidth>
SlidingKernel sliding_for(std::int64_t stride, std::int64_t outputs) {
  if (stride > 2) return {};
  return stride == 1 ? sliding_for<kWidth, 1>(outputs) : sliding_for<kWidth, 2>(outputs);
}

SlidingKernel sliding(std::int64_t width, std::int64_t stride, std::int64_t outputs) {
  switch (width) {
    case 3: return sliding_for<3>(stride, outputs);
    case 5: return sliding_for<5>(stride, outputs);
    case 7: return sliding_for<7>(stride, outputs);
    default: return {};
  }
}

}  // namespace

const WindowKernels& target_window_kernels() {
  static constexpr WindowKernels kKernels{depthwise, grouped, sliding};
  return kKernels;
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_window_kernels);

const WindowKernels& window_kernels() { return HWY_DYNAMIC_DISPATCH(target_window_kernels)(); }

}  // namespace smelt::backends::cpu
#endif
