#pragma once

#include "hopper_gemm_scheduler.cuh"

namespace smelt {

/// The one thread that feeds the ring of stages through the TMA.
template <class P, class Args>
struct HopperGemmLoader {
  using L = HopperGemmLayout<P>;

  SMELT_DEVICE void load_right(u32 slot, u32 full, const Tile& tile, int step) const {
    const u32 to = shared + L::kRight + slot * L::kRightBytes + work.multicast_rank * (L::kRightBytes / 2);
    P::load_right(a, to, full, tile.batch, tile.column + work.multicast_rank * (P::kColumns / 2), step);
  }

  SMELT_DEVICE void produce() const {
    Ring<P::kStages> ring;
    // Weights do not depend on earlier kernels, so the first of them are on their way before those have ended.
    int early = 0;
    if constexpr (P::kRightIsConstant) {
      const Tile tile = work.tile_at(work.first_tile);
      early = P::kResidentSteps > 0 ? P::kResidentSteps : min(work.steps, P::kStages);
      for (int i = 0; i < early; ++i) {
        const u32 full = shared + L::kFull + (P::kResidentSteps > 0 ? 0 : 8 * i);
        if (P::kResidentSteps == 0 || i == 0)
          barrier_expect(full, L::kLeftBytes + L::kRightBytes * max(P::kResidentSteps, 1));
        load_right(i, full, tile, work.first_step + i);
      }
      // The blocks that share these columns share out the prefetching of the rest.
      const int sharers = min(work.tiles_down, max(work.tile_stride / work.tiles_across, 1u));
      const int place = work.first_tile / work.tiles_across;
      // More than the cache keeps would be read from memory twice.
      const int most_steps = (16 << 20) / (L::kRightBytes * P::kSplitK) / work.tiles_across;
      for (int i = early + place; i < min(work.steps, most_steps) && place < sharers; i += sharers) {
        P::prefetch_right(a, tile.batch, tile.column + work.multicast_rank * (P::kColumns / 2), work.first_step + i);
      }
      if constexpr (P::kResidentSteps > 0) early = 1;
    }
    take_turn();
    for (int index = work.first_tile; index < work.tile_count; index += work.tile_stride) {
      const Tile tile = work.tile_at(index);
#pragma unroll 1
      for (int step = work.first_step; step < work.first_step + work.steps; ++step, ring.advance()) {
        const u32 full = shared + L::kFull + 8 * ring.stage;
        if (early > 0) {
          --early;
        } else {
          barrier_wait(shared + L::kEmpty + 8 * ring.stage, ring.parity ^ 1);
          barrier_expect(full, L::kLeftBytes + (P::kResidentSteps > 0 ? 0 : L::kRightBytes));
          if constexpr (P::kResidentSteps == 0) load_right(ring.stage, full, tile, step);
        }
#pragma unroll
        for (int row = 0; row < L::kTileRows; row += P::kTaps > 1 ? 64 : L::kTileRows) {
          P::load_left(a, shared + ring.stage * L::kLeftSpace + row / 64 * L::kSlabSpace, full, tile.batch,
                       tile.row + row, step);
        }
      }
    }
    // The other block signals this block's barriers to the end, so the block must last that long.
    for (int i = 0; P::kMulticast && i < P::kStages; ++i, ring.advance()) {
      barrier_wait(shared + L::kEmpty + 8 * ring.stage, ring.parity ^ 1);
    }
  }

  const Args& a;
  const TileScheduler<P, Args>& work;
  const u32 shared;
};

}  // namespace smelt
