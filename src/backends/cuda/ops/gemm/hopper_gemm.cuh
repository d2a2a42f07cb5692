#pragma once

#include "hopper_gemm_follower.cuh"
#include "hopper_gemm_loader.cuh"
#include "hopper_gemm_unpacker.cuh"

namespace smelt {

/// Matrix products and implicit-GEMM convolutions on Hopper's tensor cores.
///
/// Blocks are persistent. One thread feeds a ring of stages through the TMA, and one or two warpgroups multiply: either
/// both on each tile (cooperative), or in turns (ping-pong), so that one's epilogue hides behind the other's products.
/// Each warp finishes its 16 rows alone. With split-K, the blocks of a cluster share out the depth of a single tile.
/// With multicast, the two blocks of a cluster take neighbouring rows, and each loads half of their right factor.
///
/// A slab is 64 rows of the left factor. It may instead be 8 x 8 pixels of a convolution with their halo, whose taps
/// then all read the one copy, each from its own start.
///
/// `P` gives the tactic, the sizes, and hooks that load the factors and finish the results. The `Followers` are the
/// later links of a chain.
template <class P, class Args, class... Followers>
class HopperGemm {
  using L = HopperGemmLayout<P>;
  using Sum = typename P::Sum;
  // Three warpgroups start with 168 for each thread.
  static constexpr int kProducerRegisters = P::kIsPacked ? 88 : P::kSlabs * P::kColumns > 256 ? 24 : 40;
  static constexpr int kConsumerRegisters = (3 * 168 - kProducerRegisters) / 2;

 public:
  SMELT_DEVICE explicit HopperGemm(const Args& args) : a(args) {}

  SMELT_DEVICE void run() {
    if (warp == L::kConsumerWarps) {
      if (lane == 0) P::prefetch_maps(a);
      for (u32 barrier = L::kFull + 8 * lane; barrier < L::kEnd; barrier += 8 * 32) {
        const bool counts_warps = barrier >= L::kEmpty && barrier < L::kResidual;
        barrier_init(shared + barrier, P::kIsPacked && barrier < L::kEmpty ? 1 + 4
                                       : !counts_warps                     ? 1
                                       : barrier < L::kTurn                ? L::kTileWarps * L::kMulticastBlocks
                                                                           : L::kTileWarps);
      }
      (follower<Followers>().init_barriers(), ...);
      publish_barriers();
    }
    __syncthreads();
    if constexpr (L::kCluster > 1) cluster_arrive();
    if (warp >= L::kConsumerWarps) {
      if constexpr (P::kMovesRegisters) shrink_registers<kProducerRegisters>();
      if constexpr (P::kMulticast) cluster_wait();
      if constexpr (P::kIsPacked) {
        HopperGemmUnpacker<P, Args>{a, work, shared}.produce();
      } else if (warp == L::kConsumerWarps && elect_one()) {
        (follower<Followers>().request_weights(), ...);
        HopperGemmLoader<P, Args>{a, work, shared}.produce();
      }
      if constexpr (P::kSplitK > 1) __syncwarp(), cluster_wait();
    } else {
      if constexpr (P::kMovesRegisters) grow_registers<kConsumerRegisters>();
      consume();
    }
  }

 private:
  template <class F>
  SMELT_DEVICE F follower() const {
    return {a, shared + F::kSharedAt, warp, lane};
  }
  template <class Next, class... Rest, class Kept>
  SMELT_DEVICE void hand_on(const Tile& tile, u32 round, Kept& kept) const {
    follower<Next>().template follow<Rest...>(tile, round, kept);
  }

  SMELT_DEVICE void consume() {
    constexpr int kTurns = P::kPingPong ? 2 : 1;
    const int turn = P::kPingPong ? warp / 4 : 0;
    const bool owns_rows = P::kSplitK == 1 || warp % L::kOwners == work.rank;
    Ring<P::kStages> ring;
    ring.advance(turn * work.steps);
    u32 round = 0;
    const HopperGemmMultiplier<P, Args> multiplier{a, work, shared, warp, lane};
    HopperGemmEpilogue<P, Args> epilogue{a, shared, warp, lane};
    auto watch = P::watch(a);
    if constexpr (P::kMulticast) cluster_wait();
    for (int index = work.first_tile + turn * work.tile_stride; index < work.tile_count;
         index += kTurns * work.tile_stride, ++round) {
      Tile tile = work.tile_at(index);
      tile.row += warp % L::kTileWarps / 4 * 64 * P::kSlabs + warp % 4 * 16;
      Sum sums[P::kSlabs][L::kSums];
      const auto bias = multiplier.load_bias(tile, 0, owns_rows);
      const auto weight_sums = multiplier.load_bias(tile, 1, owns_rows && P::kHasBiasOfNorm);
      if constexpr (P::kHasGains) epilogue.gains = multiplier.load_vector(P::gains(a), tile, owns_rows);
      if constexpr (!P::kHasBiasOfNorm)
        multiplier.start(sums, [&](int, int pair, int i) { return bias.at[pair].at[i]; });
      if (round == 0) take_turn();
      if (P::kHasResidual && owns_rows) epilogue.request_residual(tile);
      (follower<Followers>().request_residual(tile), ...);
      if constexpr (P::kGivenParts > 0) {
        if (owns_rows) epilogue.take_moments(tile);
      }
      if constexpr (P::kHasBiasOfNorm) {
        multiplier.start(sums, [&](int row, int pair, int i) {
          return epilogue.moments[row].start(bias.at[pair].at[i], weight_sums.at[pair].at[i]);
        });
      }
      if constexpr (P::kPingPong) barrier_wait(shared + L::kTurn + 8 * turn, (round & 1) ^ turn ^ 1);
      multiplier.multiply(sums, ring, turn);
      if constexpr (P::kPingPong) ring.advance(work.steps);
      if constexpr (P::kSplitK > 1) multiplier.join_partial_sums(sums[0], owns_rows);
      if (!owns_rows) return;
      if constexpr (P::kMendsSums) epilogue.mend(sums, tile);
      epilogue.finish(sums, tile, round, watch);
      if constexpr (P::kHandsOn) hand_on<Followers...>(tile, round, epilogue.kept);
      if constexpr (P::kMadeParts > 0) epilogue.give_moments(tile, work.tiles_across);
      if constexpr (P::kImageParts > 0) epilogue.give_statistics(sums, tile);
    }
    if ((P::kSlots > 0 || P::kHandsOn) && elect_one()) await_store_reads<0>();
  }

  const Args& a;
  const u32 shared = shared_base();
  const int warp = warp_index();
  const int lane = threadIdx.x % 32;
  const TileScheduler<P, Args> work{a};
};

}  // namespace smelt
