#pragma once

#include "exact_sums.cuh"
#include "patch.cuh"

namespace smelt {

/// A convolution from one patch to the next on the tensor cores, with weights that stay in shared memory. A warp takes
/// `kBlocks` times 16 pixels by `kColumns` channels at a time.
template <class L>
struct PatchConv {
  using Input = typename L::Input;
  using Element = typename Input::Element;
  static constexpr int kPixels = L::kHeight * L::kWidth, kDepth = L::kTapsY * L::kTapsX * Input::kChannels;
  static constexpr int kWeightPitch = 2 * kDepth + 16;
  using Sums = float[L::kBlocks][L::kColumns / 2];

  /// The channel whose weights a line holds, and back. A lane's pairs of lines are thus `kRun` neighbours.
  static SMELT_DEVICE int channel_of_line(int line) {
    return line / (4 * L::kRun) * 4 * L::kRun + line % 8 / 2 * L::kRun + line / 8 % (L::kRun / 2) * 2 + line % 2;
  }
  static SMELT_DEVICE int line_of_sum(int nth) { return nth / 2 * 8 + threadIdx.x % 4 * 2 + nth % 2; }

  template <class Args>
  static SMELT_DEVICE void prepare(const Args& a, const Patch& patch) {
    constexpr int kChunks = kDepth / 8;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < L::kChannels * kChunks; i += L::kThreads) {
      const int channel = channel_of_line(i / kChunks);
      const bool exists = has_channel<L>(patch, channel);
      copy_async(shared_base() + L::kWeightsAt + i / kChunks * kWeightPitch + i % kChunks * 16,
                 L::weights(a) + (exists ? (first_channel<L>(patch) + channel) * kDepth + i % kChunks * 8 : 0),
                 exists ? 16 : 0);
    }
  }

  template <class Args>
  static SMELT_DEVICE void run(const Args& a, const Patch& patch) {
    constexpr int kRows = 16 * L::kBlocks, kAcross = L::kChannels / L::kColumns;
    auto watch = L::watch(a);
#pragma unroll 1
    for (u32 item = threadIdx.x / 32; item < (kPixels + kRows - 1) / kRows * kAcross; item += L::kThreads / 32) {
      const int first_pixel = item / kAcross * kRows, first_line = item % kAcross * L::kColumns;
      const auto pixel_of = [&](int half) { return first_pixel + half * 8 + threadIdx.x % 32 / 4; };
      const auto channel_of = [&](int nth) {
        return first_line + nth / L::kRun * 4 * L::kRun + threadIdx.x % 4 * L::kRun + nth % L::kRun;
      };
      Sums sums;
      const auto sum_at = [&](int half, int nth) -> float& {
        return sums[half / 2][SumFragment::in_row(half % 2, nth)];
      };
#pragma unroll
      for (int nth = 0; nth < L::kColumns / 4; nth += 4) {
        const Array<float, 4> bias = load<4>(L::bias(a) + first_channel<L>(patch) + channel_of(nth), L::kHasBias);
#pragma unroll
        for (int i = 0; i < 8 * L::kBlocks; ++i) sum_at(i / 4, nth + i % 4) = bias.at[i % 4];
      }
      multiply(sums, first_pixel, first_line);
      if constexpr (L::kMendsSums) {
        mend_spoilt_rows<2 * L::kBlocks, L::kColumns / 4>(sum_at, [&](int half, int nth) {
          return exact_sum(a, patch, min(pixel_of(half), kPixels - 1), first_line + line_of_sum(nth));
        });
      }
      finish_blocks(a, patch, watch, pixel_of(0), channel_of(0), sums);
    }
  }

 private:
  // Offsets in the input's patch, in bytes.
  static SMELT_DEVICE u32 corner_of(u32 pixel) {
    return (pixel / L::kWidth * L::kStrideY * Input::kWidth + pixel % L::kWidth * L::kStrideX) * Input::kPitch;
  }
  static SMELT_DEVICE u32 tap_offset(int y, int x) {
    return (y * L::kDilationY * Input::kWidth + x * L::kDilationX) * Input::kPitch;
  }

  static SMELT_DEVICE void multiply(Sums& sums, int first_pixel, int first_line) {
    constexpr int kSlices = Input::kChannels / 16;
    const int lane = threadIdx.x % 32;
    u32 corners[L::kBlocks];
#pragma unroll
    for (int i = 0; i < L::kBlocks; ++i) {
      corners[i] =
          shared_base() + Input::kAt + corner_of(min(first_pixel + 16 * i + lane % 16, kPixels - 1)) + lane / 16 * 16;
    }
    // Each product wants its two words of the weights side by side.
    const u32 lines =
        shared_base() + L::kWeightsAt + (first_line + lane % 8 + lane / 16 * 8) * kWeightPitch + lane / 8 % 2 * 16;
#pragma unroll 1
    for (int y = 0; y < L::kTapsY; ++y) {
#pragma unroll
      for (int step = 0; step < L::kTapsX * kSlices; ++step) {
        u32 pixels[L::kBlocks][4], weights[4];
#pragma unroll
        for (int i = 0; i < L::kBlocks; ++i)
          load_matrices(corners[i] + tap_offset(y, step / kSlices) + step % kSlices * 32, pixels[i]);
#pragma unroll
        for (int j = 0; j < L::kColumns / 16; ++j) {
          load_matrices(lines + 16 * j * kWeightPitch + (y * L::kTapsX * kSlices + step) * 32, weights);
#pragma unroll
          for (int i = 0; i < 2 * L::kBlocks; ++i) {
            warp_mma(Element{}, Element{}, &sums[i / 2][8 * j + i % 2 * 4], pixels[i / 2], weights[i % 2 * 2],
                     weights[i % 2 * 2 + 1]);
          }
        }
      }
    }
  }

  template <class Args>
  static SMELT_DEVICE float exact_sum(const Args& a, const Patch& patch, int pixel, int line) {
    if (!has_channel<L>(patch, channel_of_line(line))) return 0;
    constexpr int kTaps = L::kTapsY * L::kTapsX;
    const int channel = first_channel<L>(patch) + channel_of_line(line);
    const auto element = [](u32 at, int nth) {
      return widen(reinterpret_cast<const Element*>(shared_memory() + at)[nth]);
    };
    float sum = L::kHasBias ? L::bias(a)[channel] : 0;
#pragma unroll 1
    for (int term = 0; term < Input::kAllChannels * kTaps && sum == sum; ++term) {
      const int depth = term / kTaps, tap = term % kTaps;
      sum += term_of(element(Input::kAt + corner_of(pixel) + tap_offset(tap / L::kTapsX, tap % L::kTapsX), depth),
                     element(L::kWeightsAt + line * kWeightPitch, tap * Input::kChannels + depth),
                     L::weight_kinds(a)[channel * Input::kAllChannels * kTaps + term]);
    }
    return sum;
  }

  // NVRTC 12 does not unroll so large a loop, and would then keep the sums in memory.
  template <int kBlock = 0, class Args, class Watch>
  static SMELT_DEVICE void finish_blocks(const Args& a, const Patch& patch, Watch& watch, u32 first_pixel, int channel,
                                         const Sums& sums) {
    finish_block(a, patch, watch, first_pixel + 16 * kBlock, channel, sums[kBlock]);
    if constexpr (kBlock + 1 < L::kBlocks) finish_blocks<kBlock + 1>(a, patch, watch, first_pixel, channel, sums);
  }

  // All its runs are computed before any is stored, since a store would hold up the loads of the next one.
  template <class Args, class Watch>
  static SMELT_DEVICE void finish_block(const Args& a, const Patch& patch, Watch& watch, u32 upper, int channel,
                                        const float (&sums)[L::kColumns / 2]) {
    constexpr int kRuns = L::kColumns / 4 / L::kRun;
    const PatchPixel<L, Args> pixels[] = {{a, patch, int(upper / L::kWidth), int(upper % L::kWidth)},
                                          {a, patch, int((upper + 8) / L::kWidth), int((upper + 8) % L::kWidth)}};
    const auto finish = [&](int i) {
      Array<float, L::kRun> run;
#pragma unroll
      for (int j = 0; j < L::kRun; ++j) run.at[j] = sums[SumFragment::in_row(i / kRuns, i % kRuns * L::kRun + j)];
      return pixels[i / kRuns].finish(channel + i % kRuns * 4 * L::kRun, run);
    };
    decltype(finish(0)) results[2 * kRuns];
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) results[i] = finish(i);
    const auto is_in_patch = [&](int i) { return kPixels % (16 * L::kBlocks) == 0 || upper + i / kRuns * 8 < kPixels; };
    watch.screen(results, [&](auto& own) {
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i)
        pixels[i / kRuns].show(own, channel + i % kRuns * 4 * L::kRun, results[i], is_in_patch(i));
    });
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      if (is_in_patch(i)) pixels[i / kRuns].deliver(channel + i % kRuns * 4 * L::kRun, results[i]);
    }
  }
};

}  // namespace smelt
