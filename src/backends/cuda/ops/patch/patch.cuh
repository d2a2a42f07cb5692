#pragma once

#include "ampere_tiles.cuh"

// A link's patch is a rectangle of its result: `kHeight` by `kWidth` pixels of `kChannels` channels. In shared memory
// its pixels lie `kPitch` bytes apart from `kAt` on, and whatever lies outside the tensor is zero.
namespace smelt {

/// Which patches a block is at. They are numbered alike in all the links.
struct Patch {
  int image, down, across, slab;
  int band;  ///< Of its image, for a pool.
  bool opens_band, closes_band;
};

template <class L>
SMELT_DEVICE int first_channel(const Patch& patch) {
  return L::kIsSlab ? patch.slab * L::kChannels : 0;
}

/// Channels are counted from the patch's first.
template <class L>
SMELT_DEVICE bool has_channel(const Patch& patch, int channel) {
  return L::kAllChannels % L::kChannels == 0 || first_channel<L>(patch) + channel < L::kAllChannels;
}

template <class L>
SMELT_DEVICE typename L::Element* on_chip(int row, int column, int channel) {
  return reinterpret_cast<typename L::Element*>(shared_memory() + L::kAt + (row * L::kWidth + column) * L::kPitch) +
         channel;
}

/// One pixel of a patch, which has a place in its image too.
template <class L, class Args>
struct PatchPixel {
  SMELT_DEVICE bool has(int channel) const { return is_inside && has_channel<L>(patch, channel); }

  /// The epilogue of a run of sums. Outside the tensor it reads at the nearest place, so that it needs no branch.
  template <class Sums>
  SMELT_DEVICE auto finish(int channel, const Sums& sums) const {
    const int run = (has_channel<L>(patch, channel) ? first_channel<L>(patch) + channel : 0) / L::kRun;
    return L::finish(a, patch.image, min(max(y, 0), L::height(a) - 1), min(max(x, 0), L::width(a) - 1), run, sums);
  }

  template <class Watch, class Values>
  SMELT_DEVICE void show(Watch& watch, int channel, const Values& values, bool counts = true) const {
    if constexpr (L::kAllChannels % L::kRun == 0) {
      watch.see_if(counts & has(channel), values);
    } else {
#pragma unroll
      for (int i = 0; i < L::kRun; ++i) watch.see_if(counts & has(channel + i), array_of(values.at[i]));
    }
  }

  /// Gives a run of results to memory and to the next link, as far as they want it.
  template <class Values>
  SMELT_DEVICE void deliver(int channel, const Values& values) const {
    if (has(channel)) L::put(a, {}, patch.image, y, x, (first_channel<L>(patch) + channel) / L::kRun, values);
    if constexpr (L::kPitch > 0) {
      constexpr int kAtOnce = L::kRun < 8 ? L::kRun : 8;
#pragma unroll
      for (int first = 0; first < L::kRun; first += kAtOnce) {
        Word<2 * kAtOnce> word;
#pragma unroll
        for (int i = first; i < first + kAtOnce; i += 2) {
          const auto value = [&](int nth) {
            return L::kAllChannels % L::kRun == 0 || has_channel<L>(patch, channel + nth) ? float(values.at[nth])
                                                                                          : 0.0f;
          };
          word.at[(i - first) / 2] = has(channel) ? pack_pair(typename L::Element{}, value(i), value(i + 1)) : 0;
        }
        *reinterpret_cast<decltype(word)*>(on_chip<L>(row, column, channel + first)) = word;
      }
    }
  }

  const Args& a;
  const Patch& patch;
  const int row, column;
  const int y = L::top(a, patch.down) + row, x = L::left(a, patch.across) + column;
  const bool is_inside = u32(y) < u32(L::height(a)) && u32(x) < u32(L::width(a));
};

/// Calls visit(pixel, channel) for this thread's share of a patch's runs of `kRun` channels.
template <class L, int kRun, class Args, class Visit>
SMELT_DEVICE void for_each_run(const Args& a, const Patch& patch, Visit visit) {
  constexpr int kRuns = L::kChannels / kRun;
#pragma unroll 1
  for (u32 item = threadIdx.x; item < L::kHeight * L::kWidth * kRuns; item += L::kThreads)
    visit(PatchPixel<L, Args>{a, patch, int(item / kRuns / L::kWidth), int(item / kRuns % L::kWidth)},
          item % kRuns * kRun);
}

}  // namespace smelt
