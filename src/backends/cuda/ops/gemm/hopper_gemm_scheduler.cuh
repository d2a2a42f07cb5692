#pragma once

#include "hopper_tiles.cuh"

namespace smelt {

/// How a block divides its tile among warps, and its shared memory among stages, staging slots and barriers.
template <class P>
struct HopperGemmLayout {
  static constexpr int kConsumerWarps = 4 * P::kGroups;
  static constexpr int kTileWarps = P::kPingPong ? 4 : kConsumerWarps;
  static constexpr int kTileRows = 16 * kTileWarps * P::kSlabs;
  static constexpr int kSums = P::kColumns / 2;
  using Vector = Array<Array<float, 2>, kSums / 4>;  ///< A number for each of a thread's columns.
  static constexpr int kChunks = P::kColumns / P::kChunkColumns;
  static constexpr int kChunkRowBytes = P::kChunkColumns * P::kResultBytes;
  static constexpr u32 kChunkBytes = 16 * kChunkRowBytes;
  static constexpr u32 kSlabBytes = P::kSlabPitch * P::kSlabLines * P::kRowBytes;
  static constexpr u32 kSlabSpace = (kSlabBytes + 1023) / 1024 * 1024;
  static constexpr u32 kLeftBytes = kTileRows / 64 * kSlabBytes;
  static constexpr u32 kLeftSpace = kTileRows / 64 * kSlabSpace;
  static constexpr int kMulticastBlocks = P::kMulticast ? 2 : 1;
  static constexpr int kCluster = P::kSplitK * kMulticastBlocks;
  static constexpr u32 kRightBytes = P::kColumns * P::kRowBytes;
  static constexpr int kOwners = P::kSplitK < 4 ? P::kSplitK : 4;
  static constexpr u32 kPartialBytes = 32 * kSums * 4;

  // Of a large split tile, only the warps that own rows have staging slots.
  static constexpr int kWarpsOfSlot = P::kGroups == 1 ? 1 : kOwners;

  // Shared memory. The host's GemmTactic::shared_bytes adds up the same parts.
  static constexpr u32 kRight = P::kStages * kLeftSpace;
  static constexpr u32 kRightEnd = kRight + (P::kResidentSteps > 0 ? P::kResidentSteps : P::kStages) * kRightBytes;
  static constexpr u32 kStaging = (kRightEnd + 1023) / 1024 * 1024;
  static constexpr u32 kPartials = kStaging + kConsumerWarps / kWarpsOfSlot * P::kSlots * kChunkBytes;
  static constexpr u32 kFull = kPartials + (P::kSplitK - 1) * (kConsumerWarps / kOwners) * kPartialBytes;
  static constexpr u32 kEmpty = kFull + 8 * P::kStages;
  static constexpr u32 kTurn = kEmpty + 8 * P::kStages;
  static constexpr u32 kResidual = kTurn + 8 * 2;
  static constexpr u32 kArrived = kResidual + 8 * kConsumerWarps;
  static constexpr u32 kEnd = kArrived + 8 * (P::kSplitK > 1 ? kConsumerWarps : 4);
  static_assert(kEnd <= P::kSharedBytes, "the launch gives too little shared memory");
  static_assert(P::kSplitK == 1 || (!P::kPingPong && P::kSlabs == 1), "a warp has one run of a split tile's rows");
};

struct Tile {
  int batch, row, column;
};

/// Which tiles a persistent block takes, and which steps of their depth.
template <class P, class Args>
struct TileScheduler {
  using L = HopperGemmLayout<P>;

  // Columns vary fastest, so that blocks that run together share rows of the left factor in the L2 cache.
  SMELT_DEVICE Tile tile_at(int index) const {
    if (a.backwards) index = tile_count - 1 - index;
    const u32 line = u32(index) / tiles_across;
    const int row = (line % tiles_down * L::kMulticastBlocks + multicast_rank) * L::kTileRows;
    return {int(line / tiles_down), row, int(u32(index) % tiles_across * P::kColumns)};
  }

  const Args& a;
  const u32 tiles_across = (P::columns(a) + P::kColumns - 1) / P::kColumns;
  const u32 tiles_down = (P::rows(a) + L::kTileRows * L::kMulticastBlocks - 1) / (L::kTileRows * L::kMulticastBlocks);
  const int tile_count = tiles_across * tiles_down * P::batches(a);
  const int first_tile = blockIdx.x / L::kCluster;
  const int tile_stride = gridDim.x / L::kCluster;
  const int multicast_rank = blockIdx.x % L::kMulticastBlocks;
  const int rank = blockIdx.x % P::kSplitK;
  const int first_step = P::steps(a) * rank / P::kSplitK;
  const int steps = P::steps(a) * (rank + 1) / P::kSplitK - first_step;
};

}  // namespace smelt
