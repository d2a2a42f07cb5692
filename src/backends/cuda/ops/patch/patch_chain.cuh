#pragma once

#include "depthwise.cuh"
#include "patch_conv.cuh"
#include "patch_pool.cuh"

namespace smelt {

/// The patch of a tensor in memory, for a chain that starts with a convolution.
template <class L, class Args>
SMELT_DEVICE void request_patch(const Args& a, const Patch& patch) {
  for_each_run<L, 8>(a, patch, [&](const PatchPixel<L, Args>& pixel, int channel) {
    const auto* from = pixel.has(channel)
                           ? L::locate(a, patch.image, pixel.y, pixel.x) + first_channel<L>(patch) + channel
                           : L::locate(a, 0, 0, 0);
    copy_async(shared_base() + L::kAt + (pixel.row * L::kWidth + pixel.column) * L::kPitch + 2 * channel, from,
               pixel.has(channel) ? 16 : 0);
  });
}

template <class L>
struct PatchDepthwise {
  using Input = typename L::Input;

  template <class Args>
  static SMELT_DEVICE void prepare(const Args&, const Patch&) {}

  template <class Args>
  static SMELT_DEVICE void run(const Args& a, const Patch& patch) {
    constexpr int kRuns = L::kChannels / L::kLanes, kAcross = L::kWidth / L::kColumns;
    auto watch = L::watch(a);
#pragma unroll 1
    for (u32 item = threadIdx.x; item < L::kHeight / L::kRows * kAcross * kRuns; item += L::kThreads) {
      const int channel = item % kRuns * L::kLanes;
      const int top = item / kRuns / kAcross * L::kRows, left = item / kRuns % kAcross * L::kColumns;
      const DepthwiseFilter<L> filter(
          a, has_channel<L>(patch, channel) ? (first_channel<L>(patch) + channel) / L::kLanes : 0);
      filter.pass_over(
          [&](int y, int x) {
            return load<L::kLanes>(on_chip<Input>(top * L::kStrideY + y, left * L::kStrideX + x, channel));
          },
          [&](int row, int column, const Array<float, L::kLanes>& sums) {
            const PatchPixel<L, Args> pixel{a, patch, top + row, left + column};
            const auto results = pixel.finish(channel, sums);
            pixel.show(watch, channel, results);
            pixel.deliver(channel, results);
          });
    }
  }
};

/// A Map, such as a pool. It finds its input's patch by the indices of the whole tensor.
template <class L>
struct PatchMap {
  template <class Args>
  static SMELT_DEVICE void prepare(const Args&, const Patch&) {}

  template <class Args>
  static SMELT_DEVICE void run(const Args& a, const Patch& patch) {
    auto watch = L::watch(a);
    for_each_run<L, L::kRun>(a, patch, [&](const PatchPixel<L, Args>& pixel, int channel) {
      const auto compute = [&] {
        return L::compute(a, patch, patch.image, pixel.y, pixel.x, (first_channel<L>(patch) + channel) / L::kRun);
      };
      const auto results = pixel.has(channel) ? compute() : decltype(compute()){};
      pixel.show(watch, channel, results);
      pixel.deliver(channel, results);
    });
  }
};

/// Where the first element of an image would lie, if all of it were on chip as its patch is.
template <class L, class Args>
SMELT_DEVICE const typename L::Element* origin_of(const Args& a, const Patch& patch) {
  const i64 pixels = i64(L::top(a, patch.down)) * L::kWidth + L::left(a, patch.across);
  return on_chip<L>(0, 0, -first_channel<L>(patch)) - pixels * (L::kPitch / 2);
}

/// Layers that hand patches of pixels on in shared memory. Each makes all that the next one's windows need, so that
/// the rims of the earlier patches are computed more than once. A block keeps its slab of channels and their weights,
/// and takes one patch after another.
template <class P, class I, class First, class... Rest, class Args>
SMELT_DEVICE void patch_chain(const Args& a) {
  // A pool needs all of a band's patches in one block.
  const I series = P::kPools ? P::down(a) / P::kBands * P::across(a) : 1;
  const auto place_of = [&](I number) { return number - plain_div(number, series) * series; };
  const auto patch_of = [&](I number) {
    const I place = place_of(number);
    if (a.backwards) number = P::patches(a) - 1 - number;
    const I line = plain_div(number, P::across(a)), image = plain_div(line, P::down(a));
    return Patch{int(image),
                 int(line - image * P::down(a)),
                 int(number - line * P::across(a)),
                 int(blockIdx.x % P::kSlabs),
                 P::kBands > 1 ? int(plain_div(number, series) % P::kBands) : 0,
                 place == 0,
                 place == series - 1};
  };
  const auto request = [&](I number) {
    if constexpr (P::kLoadsInput) {
      if (number < P::patches(a)) request_patch<typename First::Input>(a, patch_of(number));
    }
    commit_copies();
  };
  const I first = blockIdx.x / P::kSlabs * series, others = (gridDim.x / P::kSlabs - 1) * series;
  const auto next = [&](I number) { return number + 1 + (place_of(number + 1) == 0 ? others : 0); };
  First::prepare(a, patch_of(first));
  (Rest::prepare(a, patch_of(first)), ...);
  take_turn();
  request(first);
#pragma unroll 1
  for (I number = first; number < P::patches(a); number = next(number)) {
    const Patch patch = patch_of(number);
    Transfer<false>::await<0>();
    First::run(a, patch);
    __syncthreads();
    request(next(number));
    int left = sizeof...(Rest);
    ((Rest::run(a, patch), --left > 0 ? __syncthreads() : void()), ...);
  }
}

}  // namespace smelt
