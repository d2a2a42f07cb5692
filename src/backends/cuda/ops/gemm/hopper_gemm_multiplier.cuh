#pragma once

#include "hopper_gemm_scheduler.cuh"
#include "row_moments.cuh"

namespace smelt {

/// A warp's part in the products of one tile, from the bias to the whole sums.
template <class P, class Args>
struct HopperGemmMultiplier {
  using L = HopperGemmLayout<P>;
  using Sum = typename P::Sum;

  using Vector = typename L::Vector;

  /// This lane's share of a number for each column.
  SMELT_DEVICE Vector load_vector(const float* from, const Tile& tile, bool wanted) const {
    Vector vector;
#pragma unroll
    for (int i = 0; i < L::kSums; i += 4)
      vector.at[i / 4] = load<2>(from + P::source_column(tile.column, 2 * i) + SumFragment::column(lane, 0), wanted);
    return vector;
  }

  SMELT_DEVICE Vector load_bias(const Tile& tile, int row, bool wanted) const {
    if constexpr (P::kHasBias) return load_vector(P::bias(a, tile.batch, row), tile, wanted);
    return {};
  }

  /// Each sum from `first(row, pair of columns, column of the pair)`.
  template <class First>
  static SMELT_DEVICE void start(Sum (&sums)[P::kSlabs][L::kSums], First first) {
#pragma unroll
    for (int i = 0; i < L::kSums; i += 4) {
#pragma unroll
      for (int j = 0; j < 4 * P::kSlabs; ++j) sums[j / 4][i + j % 4] = Sum(first(j / 2, i / 4, j % 2));
    }
  }

  SMELT_DEVICE void free_stage(u32 stage) const {
    if constexpr (P::kMulticast) {
      if (lane < 2) barrier_arrive_in_block(shared + L::kEmpty + 8 * stage, lane);
    } else if (lane == 0) {
      barrier_arrive(shared + L::kEmpty + 8 * stage);
    }
  }

  SMELT_DEVICE void multiply(Sum (&sums)[P::kSlabs][L::kSums], Ring<P::kStages>& ring, int turn) const {
    const u32 own_slabs = shared + warp % L::kTileWarps / 4 * P::kSlabs * L::kSlabSpace;
    u32 previous = 0;
    pin(sums);
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, ring.advance()) {
      const u64 left = describe_tile<P::kRowBytes, P::kSlabPitch>(own_slabs + ring.stage * L::kLeftSpace);
      const u64 right = describe_tile<P::kRowBytes>(shared + L::kRight +
                                                    (P::kResidentSteps > 0 ? step : ring.stage) * L::kRightBytes);
      barrier_wait(shared + L::kFull + 8 * ring.stage, ring.parity);
      mma_begin();
#pragma unroll
      for (int i = 0; i < P::kTaps * P::kRowBytes / 32; ++i) {
        const int tap = i / (P::kRowBytes / 32), k = i % (P::kRowBytes / 32) * 2;
#pragma unroll
        for (int slab = 0; slab < P::kSlabs; ++slab) {
          P::multiply(sums[slab], left + (slab * L::kSlabSpace + P::tap_start(tap) * P::kRowBytes) / 16 + k,
                      right + tap * (P::kResidentSteps / P::kTaps) * L::kRightBytes / 16 + k);
        }
      }
      mma_commit();
      mma_await<1>();
      if (step > 0) free_stage(previous);
      previous = ring.stage;
    }
    if (P::kPingPong && lane == 0) barrier_arrive(shared + L::kTurn + 8 * (turn ^ 1));
    mma_await<0>();
    pin(sums);
    if (work.steps > 0) free_stage(previous);
  }

  // Each warp's rows belong to one block of the cluster, which adds the others' sums in a fixed order.
  SMELT_DEVICE void join_partial_sums(Sum (&sums)[L::kSums], bool owns_rows) const {
    // Not earlier: racecheck holds this wait until the producer comes to its own, which needs the stages freed.
    cluster_wait();
    const u32 inbox = shared + L::kPartials + warp / L::kOwners * (P::kSplitK - 1) * L::kPartialBytes + 16 * lane;
    const u32 arrived = shared + L::kArrived + 8 * warp;
    if (!owns_rows) {
      const int owner = warp % L::kOwners;
      const u32 to = in_block(inbox + (work.rank < owner ? work.rank : work.rank - 1) * L::kPartialBytes, owner);
#pragma unroll
      for (int i = 0; i < L::kSums; i += 4) {
        const auto word = [&](int j) { return bit_cast<u32>(sums[i + j]); };
        send_words(to + 128 * i, in_block(arrived, owner), word(0), word(1), word(2), word(3));
      }
      return;
    }
    if (lane == 0) barrier_expect(arrived, (P::kSplitK - 1) * L::kPartialBytes);
    barrier_wait(arrived, 0);
#pragma unroll
    for (int other = 0; other < P::kSplitK - 1; ++other) {
#pragma unroll
      for (int i = 0; i < L::kSums; i += 4) {
        u32 part[4];
        read_words(inbox + other * L::kPartialBytes + 128 * i, part);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i + j] += bit_cast<Sum>(part[j]);
      }
    }
  }

  const Args& a;
  const TileScheduler<P, Args>& work;
  const u32 shared;
  const int warp, lane;
};

}  // namespace smelt
