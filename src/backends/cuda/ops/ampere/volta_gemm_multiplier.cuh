#pragma once

#include "ampere_gemm_multiplier.cuh"

namespace smelt {

/// A warp's part in the products of one tile on Volta, which has no `ldmatrix`. Its four pairs of quads share out a
/// block of 16 rows and half of each lane's 8 columns, and a lane reads whole chunks of its own row and its own
/// columns.
template <class P, class Args>
struct VoltaGemmMultiplier : AmpereGemmMultiplier<P, Args> {
  using T = AmpereTile<P, Args>;

  /// The two chunks of a slice.
  struct Fragments {
    u32 rows[2][P::kBlocksDown][4], columns[2][2 * P::kRunsAcross][4];
  };

  SMELT_DEVICE Fragments load(int /*step*/, int stage, int slice) const {
    const T& tile = this->tile;
    const int lane = tile.lane;
    const int row = tile.warp / P::kWarpsAcross * P::kBlocksDown * 16 + tile.upper_row + lane / 2 % 2 * T::kLowerRow;
    const int column = tile.own_column - tile.first_column + lane / 16 * 2 + lane % 2;
    Fragments x;
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      const auto read = [&](u32 start, int line, u32(&words)[4]) {
        read_words(
            tile.stage_address(stage) + start + swizzled<P::kRowBytes>(line * P::kRowBytes + 32 * slice + 16 * chunk),
            words);
      };
#pragma unroll
      for (int i = 0; i < P::kBlocksDown; ++i) read(i * 16 * P::kRowBytes, row, x.rows[chunk][i]);
#pragma unroll
      for (int j = 0; j < 2 * P::kRunsAcross; ++j)
        read(T::kRight + j * 16 * P::kRowBytes, T::interleaved_column(column), x.columns[chunk][j]);
    }
    return x;
  }

  SMELT_DEVICE void multiply(typename T::Sums& sums, const Fragments& x) const {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int j = 0; j < 2 * P::kRunsAcross; ++j) {
#pragma unroll
        for (int i = 0; i < P::kBlocksDown; ++i) {
          const u32* const left = &x.rows[k / 2][i][k % 2 * 2];
          const u32* const right = &x.columns[k / 2][j][k % 2 * 2];
          volta_mma(&sums[i][8 * j], left[0], left[1], right[0], right[1]);
        }
      }
    }
  }
};

}  // namespace smelt
