#pragma once

#include "ampere_gemm_scheduler.cuh"

namespace smelt {

/// The epilogue's residual of a short product comes through the stages that its steps leave free, so that its loads
/// neither wait until the sums are whole nor take parts of cache lines. It lies there in panels of up to a line's
/// width. A long product would lose more by a branch in its main loop than it gained.
template <class P, class Args>
struct StagedResidual {
  using T = AmpereTile<P, Args>;
  static constexpr int kElementBytes = sizeof(typename P::Residual);
  using Run = Word<8 * kElementBytes>;

  static SMELT_DEVICE void fetch(const Args& a, const T& tile) {
    constexpr int kRowsAtOnce = T::kThreads / kLanes;
    // Or a persistent block would keep these addresses in registers.
    const u32 thread = as_is(threadIdx.x);
    const int row = thread / kLanes, own_column = thread % kLanes * kChunkElements;
    const auto* const first = P::residual(a, tile.batch, tile.first_row + row, tile.first_column + own_column);
#pragma unroll
    for (int across = 0; across < T::kColumns; across += kLanes * kChunkElements) {
      const int columns_left = P::columns(a) - (tile.first_column + own_column + across);
      // The columns are a multiple of 8.
      const int bytes = kElementBytes == 1 && !P::kWholeColumns && columns_left == 8 ? 8 : 16;
      const bool has_column = P::kWholeColumns || columns_left > 0;
      const u32 to = tile.shared + offset_of(tile, row, own_column + across);
#pragma unroll
      for (int down = 0; down < T::kRows; down += kRowsAtOnce) {
        copy_async_if(down + kRowsAtOnce <= T::kRows || row + down < T::kRows, to + down * kPanelRowBytes,
                      first + (down * P::residual_stride(a) + across),
                      has_column & (P::kWholeRows || down < P::rows(a) - tile.first_row - row) ? bytes : 0);
      }
    }
  }

  static SMELT_DEVICE Run read(const T& tile, int nth) {
    if constexpr (P::kHasResidual) {
      const u32 at =
          offset_of(tile, tile.row_of(0) - tile.first_row, tile.own_column - tile.first_column + T::columns_to(nth));
      return *reinterpret_cast<const Run*>(shared_memory() + at + T::rows_to(nth) * kPanelRowBytes);
    }
    return {};
  }

 private:
  static constexpr int kChunkElements = 16 / kElementBytes, kChunks = T::kColumns / kChunkElements;
  static constexpr int kLanes = kChunks % 8 == 0 ? 8 : kChunks % 4 == 0 ? 4 : 2;
  static constexpr u32 kPanelRowBytes = 16 * kLanes;

  // Neighbouring rows exchange their runs of 32 columns, so that a warp's reads meet in no bank.
  static SMELT_DEVICE u32 offset_of(const T& tile, u32 row, u32 column) {
    const u32 panel = column * kElementBytes / kPanelRowBytes;
    const u32 exchange = row * kPanelRowBytes / 128 * 32 * kElementBytes;
    return P::steps(tile.a) * P::kStageBytes + (panel * T::kRows + row) * kPanelRowBytes +
           (column * kElementBytes ^ exchange) % kPanelRowBytes;
  }
};

}  // namespace smelt
