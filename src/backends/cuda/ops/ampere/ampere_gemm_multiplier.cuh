#pragma once

#include "ampere_gemm_codes.cuh"

namespace smelt {

/// A warp's part in the products of one tile, from the bias to the whole sums.
template <class P, class Args>
struct AmpereGemmMultiplier {
  using T = AmpereTile<P, Args>;
  using Left = typename P::Left;
  using Right = typename P::Right;
  using Sum = typename P::Sum;

  using Bias = Array<Array<float, 4>, 2 * P::kRunsAcross>;

  SMELT_DEVICE Bias load_bias() const {
    Bias bias{};
    if constexpr (P::kHasBias && !P::kHasBiasOfNorm) {
#pragma unroll
      for (int i = 0; i < 2 * P::kRunsAcross; ++i)
        bias.at[i] =
            smelt::load<4>(P::bias(a, tile.batch, 0) + tile.own_column + i / 2 * 32 + i % 2 * 4, tile.rank == 0);
    }
    return bias;
  }

  static SMELT_DEVICE void start_from(const Bias& bias, typename T::Sums& sums) {
#pragma unroll
    for (int i = 0; i < 2 * P::kRunsAcross; ++i) {
#pragma unroll
      for (int j = 0; j < 8 * P::kBlocksDown; ++j)
        sums[j / 8][8 * i + j % 8] = Sum(bias.at[i].at[j % 8 / 4 * 2 + j % 2]);
    }
  }

  /// For each shift, a bit for each block of rows in which the pixel that this lane names stays inside its line.
  SMELT_DEVICE void find_edges() {
#pragma unroll
    for (int i = 0; i < P::kBlocksDown; ++i) {
      const int row = tile.first_row + (tile.warp / P::kWarpsAcross * P::kBlocksDown + i) * 16 + tile.lane % 16;
      const int x = row - plain_div(row, P::width(a)) * P::width(a) - P::kPadAcross;
#pragma unroll
      for (int shift = 0; shift < P::kShifts; ++shift)
        stays_inside[shift] |= u32(u32(x + shift * P::kDilationAcross) < u32(P::width(a))) << i;
    }
  }

  /// A warp's share of one slice, in blocks of 16 rows or columns.
  struct Fragments {
    u32 rows[P::kBlocksDown][4], columns[2 * P::kRunsAcross][4];
  };

  SMELT_DEVICE Fragments load(int step, int stage, int slice) {
    constexpr u32 kBlockBytes = 16 * P::kRowBytes;
    const u32 left = tile.left_address(step, stage) + tile.warp / P::kWarpsAcross * P::kBlocksDown * kBlockBytes;
    const int first_line = tile.warp % P::kWarpsAcross * P::kRunsAcross * 32;
    Fragments x;
    const int shift = slice / (P::kRowBytes / 32), reach = shift * P::kDilationAcross;
    slice %= P::kRowBytes / 32;
    const u32 own =
        (left + swizzled<P::kRowBytes>((tile.lane % 16 + reach) * P::kRowBytes + tile.lane / 16 * 16)) ^ slice * 32;
    const u32 zeros = tile.stage_address(stage) + T::kRight - P::kRowBytes;
#pragma unroll
    for (int i = 0; i < P::kBlocksDown; ++i) {
      const bool is_inside = P::kShifts == 1 || reach == P::kPadAcross || (as_is(stays_inside[shift]) >> i & 1) != 0;
      load_matrices(is_inside ? own + i * kBlockBytes : zeros, x.rows[i]);
    }
    if constexpr (P::kIsPacked) {
#pragma unroll
      for (int j = 0; j < 4 * P::kRunsAcross; ++j) {
        PackedStage<P, Args>::load(tile, step, stage, slice, first_line + 8 * j + tile.lane / 4, scalings[j],
                                   &x.columns[j / 2][j % 2 * 2]);
      }
      return x;
    }
    const u32 right = tile.stage_address(stage) + first_line * P::kRowBytes;
    // Each product wants its two words of the right factor side by side.
    const int line = tile.lane % 8 + tile.lane / 16 * 8 + tile.lane / 8 % 2 * 16;
#pragma unroll
    for (int j = 0; j < 2 * P::kRunsAcross; ++j)
      load_matrices((piece_address<P::kRowBytes>(right, line, 0) ^ slice * 32) + T::kRight + shift * T::kRightBytes +
                        j * kBlockBytes,
                    x.columns[j]);
    return x;
  }

  SMELT_DEVICE void multiply(typename T::Sums& sums, Fragments x) const {
#pragma unroll
    for (int i = 0; i < P::kBlocksDown; ++i) prepare_fragment<Left>(x.rows[i]);
#pragma unroll
    for (int j = 0; j < 2 * P::kRunsAcross; ++j) {
      prepare_fragment<Right>(x.columns[j]);
#pragma unroll
      for (int i = 0; i < 2 * P::kBlocksDown; ++i) {
        multiply_fragments<Left, Right, P::kTuring>(&sums[i / 2][8 * j + i % 2 * 4], x.rows[i / 2],
                                                    x.columns[j][i % 2 * 2], x.columns[j][i % 2 * 2 + 1]);
      }
    }
  }

  const Args& a;
  const T& tile;
  u32 stays_inside[P::kShifts] = {};
  float scalings[4 * P::kRunsAcross][2];  ///< Of packed weights: the scale and the zero point of each line's block.
};

}  // namespace smelt
