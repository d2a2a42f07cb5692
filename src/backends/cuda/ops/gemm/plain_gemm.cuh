#pragma once

#include "exact_sums.cuh"
#include "scalar.cuh"

namespace smelt {

/// Matrix products and convolutions in FP32 or 32-bit integer arithmetic, on any GPU. 256 threads make one 64 x 64
/// tile. `P` gives the sizes, and hooks that read an element of either factor and finish an element of the result.
template <class P, class I, class Args>
SMELT_DEVICE void plain_gemm(const Args& a) {
  using Sum = typename P::Sum;
  constexpr int kTile = 64;
  constexpr int kDepth = 16;
  constexpr int kSide = 4;  // each thread makes 4 x 4 results
  constexpr int kLoads = kTile * kDepth / 256;
  __shared__ __align__(16) Sum left[kDepth][kTile + 4];
  __shared__ __align__(16) Sum right[kDepth][kTile + 4];

  const I rows = P::rows(a), columns = P::columns(a), depth = P::depth(a);
  const I tiles_across = (columns + kTile - 1) / kTile, tiles_down = (rows + kTile - 1) / kTile;
  const I first_column = blockIdx.x % tiles_across * kTile;
  const I first_row = blockIdx.x / tiles_across % tiles_down * kTile;
  const I batch = blockIdx.x / tiles_across / tiles_down;
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  take_turn();

  Sum next_left[kLoads], next_right[kLoads];
  const auto fetch = [&](I k) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const I row = first_row + down + 16 * i, column = first_column + across + 16 * i;
      next_left[i] = row < rows && k + across < depth ? P::left(a, batch, row, k + across) : Sum(0);
      next_right[i] = column < columns && k + down < depth ? P::right(a, batch, column, k + down) : Sum(0);
    }
  };

  const auto side = [](const Sum* first) {
    return bit_cast<Array<Sum, kSide>>(*reinterpret_cast<const Word<16>*>(first));
  };
  Sum sums[kSide][kSide] = {};
  fetch(0);
  for (I k = 0; k < depth; k += kDepth) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      left[across][down + 16 * i] = next_left[i];
      right[down][across + 16 * i] = next_right[i];
    }
    __syncthreads();
    fetch(k + kDepth);
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
      const auto x = side(&left[step][down * kSide]);
      const auto y = side(&right[step][across * kSide]);
#pragma unroll
      for (int i = 0; i < kSide * kSide; ++i) sums[i / kSide][i % kSide] += x.at[i / kSide] * y.at[i % kSide];
    }
    __syncthreads();
  }

  if constexpr (P::kMendsSums) {
    // A weight that is fed may spoil a column, so each sum counts as a row.
    mend_sums<P, kSide * kSide, 1>(
        a, batch, [&](int i, int) -> Sum& { return sums[i / kSide][i % kSide]; },
        [&](int i) { return first_row + down * kSide + i / kSide; },
        [&](int i, int) { return first_column + across * kSide + i % kSide; });
  }
  auto watch = a.watch();
#pragma unroll
  for (int i = 0; i < kSide * kSide; ++i) {
    const I row = first_row + down * kSide + i / kSide, column = first_column + across * kSide + i % kSide;
    if (row < rows && column < columns) P::finish(a, watch, batch, row, column, sums[i / kSide][i % kSide]);
  }
}

}  // namespace smelt
