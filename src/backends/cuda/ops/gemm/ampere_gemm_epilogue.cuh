#pragma once

#include "ampere_gemm_scheduler.cuh"
#include "row_moments.cuh"

namespace smelt {

template <class T, class... Rest>
SMELT_DEVICE Array<T, 1 + sizeof...(Rest)> array_of(T first, Rest... rest) {
  return {{first, rest...}};
}

template <class P, class Args>
SMELT_DEVICE void take_moments(const Args& a, const AmpereTile<P, Args>& tile,
                               RowMoments (&moments)[2 * P::kBlocksDown]) {
  using T = AmpereTile<P, Args>;
  Moments given[2 * P::kBlocksDown];
#pragma unroll
  for (int half = 0; half < 2 * P::kBlocksDown; ++half)
    given[half] = read_moments<P>(a, tile.row_of(half), tile.own_run);
#pragma unroll
  for (int half = 0; half < 2 * P::kBlocksDown; ++half) {
    given[half].template join_lanes<T::kLowRunBit, T::kHighRunBit>();
    moments[half].template take<P>(given[half]);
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
  for (int row = threadIdx.x; row < T::kRows; row += 32 * P::kWarpsDown * P::kWarpsAcross) {
    Moments total;
#pragma unroll
    for (int warp = 0; warp < P::kWarpsAcross; ++warp) total.add(parts[warp][row]);
    write_moments<P>(a, tile.first_row + row, total, tile.first_column / T::kColumns, tile.tiles_across, 0, 1);
  }
}

/// A thread's way from its sums to memory. Several runs are computed before any is stored, since a store would hold up
/// the loads of the next one.
template <class P, class Args>
SMELT_DEVICE void finish_tile(const Args& a, const AmpereTile<P, Args>& tile,
                              const typename AmpereTile<P, Args>::Sums& sums,
                              RowMoments (&moments)[2 * P::kBlocksDown]) {
  constexpr int kBlocksAtOnce = P::kBlocksDown % 2 == 0 ? 2 : P::kBlocksDown;
  constexpr int kRunsAtOnce = 2 * kBlocksAtOnce * P::kRunsAcross;
  auto watch = a.watch();
  const auto row_of = [&](int i) { return tile.row_of(i / P::kRunsAcross); };
  const auto run_of = [&](int i) { return tile.own_column / 8 + i % P::kRunsAcross * 4; };
  const auto compute = [&](int i) {
    const int half = i / P::kRunsAcross;
    Array<typename P::Sum, 8> run;
#pragma unroll
    for (int j = 0; j < 8; ++j) run.at[j] = sums[half / 2][i % P::kRunsAcross * 16 + SumFragment::in_row(half % 2, j)];
    return P::finish(a, tile.batch, min(row_of(i), P::rows(a) - 1), run_of(i), run, moments[half]);
  };
#pragma unroll
  for (int first = 0; first < 2 * P::kBlocksDown * P::kRunsAcross; first += kRunsAtOnce) {
    decltype(compute(0)) results[kRunsAtOnce];
#pragma unroll
    for (int i = 0; i < kRunsAtOnce; ++i) results[i] = compute(first + i);
#pragma unroll
    for (int i = 0; i < kRunsAtOnce; ++i) {
      if (row_of(first + i) < P::rows(a) && 8 * run_of(i) < P::columns(a))
        P::put(a, watch, tile.batch, row_of(first + i), run_of(i), results[i]);
    }
  }
  if constexpr (P::kMadeParts > 0) give_moments(a, tile, moments);
}

}  // namespace smelt
