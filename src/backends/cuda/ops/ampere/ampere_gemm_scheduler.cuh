#pragma once

#include "ampere_tiles.cuh"

namespace smelt {

/// Which tile a block takes, and how it divides that among its warps and its shared memory among stages.
template <class P, class Args>
struct AmpereTile {
  static constexpr int kThreads = 32 * P::kWarpsDown * P::kWarpsAcross;
  static constexpr int kRows = P::kWarpsDown * P::kBlocksDown * 16;
  static constexpr int kColumns = P::kWarpsAcross * P::kRunsAcross * 32;
  /// With a halo, a stage serves `kShifts` taps along the width. Its left factor then has the pixels that they reach on
  /// either side, and ends in a line of zeros for the taps that leave the image.
  static constexpr int kLeftLines = P::kLeftIsOnChip ? 0 : kRows + P::kHaloLines;
  static constexpr u32 kRight = kLeftLines * P::kRowBytes;
  static constexpr u32 kRightBytes = kColumns * P::kRowBytes;
  /// A slice is 32 bytes of one tap's depth.
  static constexpr int kSlices = P::kShifts * P::kRowBytes / 32;

  using Sums = typename P::Sum[P::kBlocksDown][P::kRunsAcross * 16];

  SMELT_DEVICE u32 stage_address(int stage) const { return shared + stage * P::kStageBytes; }
  SMELT_DEVICE u32 left_address(int step, int stage) const {
    // The last step also asks for the next one's first slice, and drops it.
    return P::kLeftIsOnChip ? shared + P::kLeftAt + min(step, steps - 1) * kRows * P::kRowBytes : stage_address(stage);
  }

  /// The column that a line of the right factor holds. A lane's sums are its pair of lines in each of four groups of 8,
  /// so exchanging the numbers of the pair and of the group makes them 8 neighbours.
  static SMELT_DEVICE int interleaved_column(int line) {
    constexpr int kPairBits = 0b00110, kGroupBits = 0b11000;
    return (line & ~(kPairBits | kGroupBits)) | (line & kPairBits) << 2 | (line & kGroupBits) >> 2;
  }

  /// A lane's rows are numbered through its blocks, two in each.
  SMELT_DEVICE int row_of(int half) const {
    return first_row + (warp / P::kWarpsAcross * P::kBlocksDown + half / 2) * 16 + upper_row + half % 2 * kLowerRow;
  }

  /// And its columns through its runs, eight in each.
  SMELT_DEVICE int column_of(int nth) const { return own_column + nth / 8 * 32 + nth % 8; }
  static SMELT_DEVICE typename P::Sum& sum_at(Sums& sums, int half, int nth) {
    return sums[half / 2][nth / 8 * 16 + SumFragment::in_row(half % 2, nth % 8)];
  }

  /// Its runs are numbered through its rows. Each lies a constant way from the first.
  static SMELT_DEVICE int rows_to(int run) {
    return run / P::kRunsAcross / 2 * 16 + run / P::kRunsAcross % 2 * kLowerRow;
  }
  static SMELT_DEVICE int columns_to(int run) { return run % P::kRunsAcross * 32; }
  SMELT_DEVICE bool has_run(int run) const {
    return (P::kWholeRows || rows_to(run) < P::rows(a) - row_of(0)) &
           (P::kWholeColumns || columns_to(run) < P::columns(a) - own_column);
  }

  const Args& a;
  const u32 job;
  const u32 shared = shared_base();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  // Columns vary fastest, so that blocks that run together share rows of the left factor in the L2 cache.
  const u32 index = job / u32(P::splits(a));
  /// With split-K, the block's share of the tile's depth.
  const int rank = job % u32(P::splits(a));
  const int first_step = P::steps(a) * rank / P::splits(a);
  const int steps = P::steps(a) * (rank + 1) / P::splits(a) - first_step;
  const u32 tiles_across = P::tiles_across(a);
  const u32 tiles_down = (P::rows(a) + kRows - 1) / kRows;
  const u32 row_of_tiles = plain_div(i32(index), P::tiles_across(a));
  const int batch = P::batches(a) == 1 ? 0 : row_of_tiles / tiles_down;
  const int first_row = (row_of_tiles - batch * tiles_down) * kRows;
  const int first_column = (index - row_of_tiles * tiles_across) * kColumns;
  /// In each block of 16 rows and each run of 32 columns, a lane's sums are 8 neighbours in two rows.
  static constexpr int kLowerRow = P::kVolta ? 2 : 8;
  const int upper_row = P::kVolta ? lane / 16 * 8 + lane / 4 % 2 * 4 + lane % 2 : lane / 4;
  static constexpr int kLowRunBit = P::kVolta ? 2 : 1, kHighRunBit = P::kVolta ? 8 : 2;
  const int own_run = lane / kHighRunBit % 2 * 2 + lane / kLowRunBit % 2;
  const int own_column = first_column + warp % P::kWarpsAcross * P::kRunsAcross * 32 + own_run * 8;
};

}  // namespace smelt
