#pragma once

#include "ampere_gemm_scheduler.cuh"
#include "row_moments.cuh"

// The Ampere family's part in the norms that row_moments.cuh folds into products.
namespace smelt {

/// What a folded norm makes of each of the tile's rows. It lies after the stages.
struct alignas(16) RowNorm {
  float mean, factor, inverse;
};

template <class P>
SMELT_DEVICE RowNorm* row_norms() {
  return reinterpret_cast<RowNorm*>(reinterpret_cast<u8*>(shared_memory()) + P::kStages * P::kStageBytes);
}

/// Its bias and then its sums of weights, for the tile's columns. They lie after those.
template <class P, class Args>
SMELT_DEVICE float* bias_of_norm(int row) {
  using T = AmpereTile<P, Args>;
  return reinterpret_cast<float*>(row_norms<P>() + T::kRows) + row * T::kColumns;
}

/// It comes with the first stage.
template <class P, class Args>
SMELT_DEVICE void fetch_bias_of_norm(const Args& a, const AmpereTile<P, Args>& tile) {
  using T = AmpereTile<P, Args>;
  for (int i = 4 * threadIdx.x; i < 2 * T::kColumns; i += 4 * T::kThreads) {
    const float* const from = P::bias(a, tile.batch, i / T::kColumns) + tile.first_column + i % T::kColumns;
    if constexpr (P::kTuring) {
      *reinterpret_cast<Word<16>*>(bias_of_norm<P, Args>(0) + i) = *reinterpret_cast<const Word<16>*>(from);
    } else {
      copy_async(tile.shared + P::kStages * P::kStageBytes + T::kRows * sizeof(RowNorm) + 4 * i, from, 16);
    }
  }
}

/// A thread's share of the moments that were given for a tile's rows. Up to four threads share a row.
template <class P, class Args>
struct GivenMoments {
  static constexpr int kThreads = AmpereTile<P, Args>::kThreads, kRows = AmpereTile<P, Args>::kRows;
  static constexpr int kLanes = kThreads >= 4 * kRows ? 4 : kThreads >= 2 * kRows ? 2 : 1;
  static constexpr int kTurns = (kRows * kLanes + kThreads - 1) / kThreads, kPairs = P::kGivenParts / 2 / kLanes;

  /// Before the stages are filled, or these loads would wait behind them all.
  SMELT_DEVICE GivenMoments(const Args& a, const AmpereTile<P, Args>& tile) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const float* const parts = given_parts<P>(a, tile.first_row + row_of(turn)) + threadIdx.x % kLanes * 4;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) pairs[turn][i] = load<4>(parts + 4 * kLanes * i);
    }
  }

  /// The barrier of the first step publishes them.
  SMELT_DEVICE void work_out_norms() const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      Moments given;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) given.add_pair(pairs[turn][i]);
#pragma unroll
      for (int bit = 1; bit < kLanes; bit *= 2)
        given.add({exchange_lanes(given.sum, bit), exchange_lanes(given.squares, bit)});
      RowMoments own;
      own.template take<P>(given);
      if (threadIdx.x % kLanes == 0 && row_of(turn) < kRows)
        row_norms<P>()[row_of(turn)] = {own.mean, own.factor, own.inverse};
    }
  }

 private:
  static SMELT_DEVICE int row_of(int turn) { return (turn * kThreads + threadIdx.x) / kLanes; }

  Array<float, 4> pairs[kTurns][kPairs];
};

template <class P, class Args>
SMELT_DEVICE void take_norms(const AmpereTile<P, Args>& tile, RowMoments (&moments)[2 * P::kBlocksDown]) {
#pragma unroll
  for (int half = 0; half < 2 * P::kBlocksDown; ++half) {
    const RowNorm norm = row_norms<P>()[tile.row_of(half) - tile.first_row];
    moments[half].mean = norm.mean, moments[half].factor = norm.factor, moments[half].inverse = norm.inverse;
  }
}

/// What Hopper's sums start from. Here that would hold up the first loads.
template <class P, class Args>
SMELT_DEVICE void add_bias_of_norm(const AmpereTile<P, Args>& tile, typename AmpereTile<P, Args>::Sums& sums,
                                   const RowMoments (&moments)[2 * P::kBlocksDown]) {
#pragma unroll
  for (int first = 0; first < 8 * P::kRunsAcross; first += 4) {
    const int column = tile.column_of(first) - tile.first_column;
    const Array<float, 4> bias = load<4>(bias_of_norm<P, Args>(0) + column);
    const Array<float, 4> weight_sums = load<4>(bias_of_norm<P, Args>(1) + column);
#pragma unroll
    for (int i = 0; i < 8 * P::kBlocksDown; ++i)
      tile.sum_at(sums, i / 4, first + i % 4) += moments[i / 4].start(bias.at[i % 4], weight_sums.at[i % 4]);
  }
}

/// The warps of a row add up their moments in the stages' memory.
template <class P, class Args>
SMELT_DEVICE void give_moments(const Args& a, const AmpereTile<P, Args>& tile,
                               RowMoments (&moments)[2 * P::kBlocksDown]) {
  using T = AmpereTile<P, Args>;
  auto* const parts = reinterpret_cast<Moments(*)[T::kRows]>(shared_memory());
  __syncthreads();
#pragma unroll
  for (int half = 0; half < 2 * P::kBlocksDown; ++half) {
    moments[half].made.template join_lanes<T::kLowRunBit, T::kHighRunBit>();
    if (tile.own_run == 0) parts[tile.warp % P::kWarpsAcross][tile.row_of(half) - tile.first_row] = moments[half].made;
  }
  __syncthreads();
  for (int row = threadIdx.x; row < T::kRows; row += T::kThreads) {
    Moments total;
#pragma unroll
    for (int warp = 0; warp < P::kWarpsAcross; ++warp) total.add(parts[warp][row]);
    write_moments<P>(a, tile.first_row + row, total, tile.first_column / T::kColumns, tile.tiles_across, 0, 1);
  }
}

}  // namespace smelt
