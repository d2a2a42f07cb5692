#pragma once

#include "hopper_gemm_epilogue.cuh"
#include "hopper_gemm_multiplier.cuh"

namespace smelt {

/// A later product of a chain. Its left factor is the last one's result, which a warp still has in registers, and in
/// the order in which the tensor cores take it. Its weights stay in its own part of shared memory, which has no stages.
template <class P, class Args>
struct HopperGemmFollower {
  using L = HopperGemmLayout<P>;
  static constexpr u32 kSharedAt = P::kSharedAt;

  SMELT_DEVICE void init_barriers() const {
    if (L::kResidual + 8 * lane < L::kEnd) barrier_init(shared + L::kResidual + 8 * lane, 1);
  }

  SMELT_DEVICE void request_weights() const {
    barrier_expect(shared + L::kArrived, P::kResidentSteps * L::kRightBytes);
    for (int step = 0; step < P::kResidentSteps; ++step)
      P::load_right(a, shared + L::kRight + step * L::kRightBytes, shared + L::kArrived, 0, 0, step);
  }

  SMELT_DEVICE void request_residual(const Tile& tile) const {
    if constexpr (P::kHasResidual) HopperGemmEpilogue<P, Args>{a, shared, warp, lane}.request_residual(tile);
  }

  /// Makes its rows of the warp's tile number `round`, and then lets the `Rest` make theirs.
  template <class Next = void, class... Rest, int kPieces>
  SMELT_DEVICE void follow(const Tile& tile, u32 round, u32 (&left)[P::kSlabs][kPieces][4]) const {
    constexpr int kSlicesOfStep = P::kRowBytes / 32;
    const TileScheduler<P, Args> work{a};
    const HopperGemmMultiplier<P, Args> multiplier{a, work, shared, warp, lane};
    float sums[P::kSlabs][L::kSums];
    const auto bias = multiplier.load_bias(tile, 0, true);
    multiplier.start(sums, [&](int, int pair, int i) { return bias.at[pair].at[i]; });
    barrier_wait(shared + L::kArrived, 0);
    pin(sums), pin(left);
    mma_begin();
#pragma unroll
    for (int slice = 0; slice < P::kSlices; ++slice) {
      const u64 right = describe_tile<P::kRowBytes>(shared + L::kRight + slice / kSlicesOfStep * L::kRightBytes);
#pragma unroll
      for (int slab = 0; slab < P::kSlabs; ++slab)
        P::multiply(sums[slab], left[slab][slice], right + slice % kSlicesOfStep * 2);
    }
    mma_commit();
    mma_await<0>();
    pin(sums), pin(left);

    HopperGemmEpilogue<P, Args> epilogue{a, shared, warp, lane, round * P::kSlabs * L::kChunks};
    auto watch = P::watch(a);
    epilogue.finish(sums, tile, round, watch);
    if constexpr (P::kHandsOn) {
      const Next next{a, shared + Next::kSharedAt - kSharedAt, warp, lane};
      next.template follow<Rest...>(tile, round, epilogue.kept);
    }
  }

  const Args& a;
  const u32 shared;
  const int warp, lane;
};

}  // namespace smelt
