#pragma once

#include "patch.cuh"

namespace smelt {

/// A sum over each image, or each of its bands, as the last link. A block takes all of a band's patches in turn, and
/// `kTeams` threads keep each channel's sum so far in shared memory.
template <class L>
struct PatchPool {
  static constexpr int kRuns = L::kChannels / 4;

  template <class Args>
  static SMELT_DEVICE void prepare(const Args&, const Patch&) {}

  template <class Args>
  static SMELT_DEVICE void run(const Args& a, const Patch& patch) {
    auto* const kept = reinterpret_cast<float*>(shared_memory() + L::kSumsAt);
    if (threadIdx.x < L::kTeams * kRuns) {
      Array<float, 4> sums = load<4>(kept + 4 * threadIdx.x, !patch.opens_band);
#pragma unroll 4
      for (int pixel = threadIdx.x / kRuns; pixel < L::kHeight * L::kWidth; pixel += L::kTeams) {
        const auto run = load<4>(on_chip<typename L::Input>(0, pixel, threadIdx.x % kRuns * 4));
#pragma unroll
        for (int i = 0; i < 4; ++i) sums.at[i] += float(run.at[i]);
      }
      store(kept + 4 * threadIdx.x, sums.at[0], sums.at[1], sums.at[2], sums.at[3]);
    }
    if (!patch.closes_band) return;
    __syncthreads();
    auto watch = L::watch(a);
    for (int channel = threadIdx.x; channel < L::kChannels && has_channel<L>(patch, channel); channel += L::kThreads) {
      float sum = 0;
#pragma unroll
      for (int team = 0; team < L::kTeams; ++team) sum += kept[team * L::kChannels + channel];
      L::finish(a, watch, patch.image, patch.band, first_channel<L>(patch) + channel, sum);
    }
  }
};

}  // namespace smelt
