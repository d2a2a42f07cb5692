#pragma once

#include "ampere_gemm_norms.cuh"
#include "ampere_gemm_residual.cuh"
#include "strip_moments.cuh"

namespace smelt {

/// Leaves a run where the next link of a chain reads its left factor, with zeros up to a multiple of 32 columns.
template <class P, class Args, class Run>
SMELT_DEVICE void hand_on(const Args& a, const AmpereTile<P, Args>& tile, int row, u32 run, const Run& x) {
  constexpr u32 kRunsOfStep = P::kNextRowBytes / 16, kStepBytes = AmpereTile<P, Args>::kRows * P::kNextRowBytes;
  Word<16> word = pack_run<typename P::Result>(x);
  if (!P::kWholeColumns && 8 * run >= P::columns(a)) word = {};
  if (!P::kWholeColumns && run / 4 * 32 >= P::columns(a)) return;
  write_words(tile.shared + P::kResultAt + run / kRunsOfStep * kStepBytes +
                  swizzled<P::kNextRowBytes>((row - tile.first_row) * P::kNextRowBytes + run % kRunsOfStep * 16),
              word.at);
}

/// Stores a thread's `nth` run, if it lies inside the result.
template <class P, class Args, class Value, int kWidth>
SMELT_DEVICE void put_run(const Args& a, const AmpereTile<P, Args>& tile, int nth, const Array<Value, kWidth>& x) {
  const int first_run = tile.own_column / 8, across = tile.columns_to(nth) / 8;
  if constexpr (P::kResultIsMatrix) {
    auto* const first = P::result(a, tile.batch, tile.row_of(0), first_run * kWidth);
    store_if(tile.has_run(nth), first + (tile.rows_to(nth) * P::result_stride(a) + across * kWidth),
             pack_run<typename P::Result>(x));
  } else if (tile.has_run(nth)) {
    P::put(a, {}, tile.batch, tile.row_of(nth / P::kRunsAcross), first_run + across, x);
  }
}

/// A thread's way from its sums to memory. Where the epilogue loads, several runs are computed before any is stored,
/// since a store would hold up the loads of the next one.
template <class P, class Args>
SMELT_DEVICE void finish_tile(const Args& a, const AmpereTile<P, Args>& tile, typename AmpereTile<P, Args>::Sums& sums,
                              RowMoments (&moments)[2 * P::kBlocksDown]) {
  constexpr int kBlocksAtOnce = !P::kFinishLoads ? 1 : P::kBlocksDown % 2 == 0 ? 2 : P::kBlocksDown;
  constexpr int kRunsOfBlock = 2 * P::kRunsAcross, kRunsAtOnce = kBlocksAtOnce * kRunsOfBlock;
  auto watch = P::watch(a);
  const auto row_of = [&](int i) { return tile.row_of(i / P::kRunsAcross); };
  const auto run_of = [&](int i) { return tile.own_column / 8 + i % P::kRunsAcross * 4; };
  const auto compute = [&](int i) {
    const int half = i / P::kRunsAcross, first = i % P::kRunsAcross * 8;
    Array<typename P::Sum, 8> run;
#pragma unroll
    for (int j = 0; j < 8; ++j) run.at[j] = tile.sum_at(sums, half, first + j);
    auto results = P::finish(a, tile.batch, P::kWholeRows ? row_of(i) : min(row_of(i), P::rows(a) - 1), run_of(i), run,
                             StagedResidual<P, Args>::read(tile, i), moments[half]);
    if constexpr (P::kImageParts > 0) {
#pragma unroll
      for (int j = 0; j < 8; ++j) tile.sum_at(sums, half, first + j) = moments[half].latest.at[j];
    }
    return results;
  };
  const auto put_block = [&](int first, const auto& results) {
    constexpr int kWidth = sizeof(results[0].at) / sizeof(results[0].at[0]);
    watch.screen(results, [&](auto& own) {
#pragma unroll
      for (int i = 0; i < kRunsOfBlock; ++i) {
        if constexpr (P::kWholeRuns) {
          own.see_if(tile.has_run(first + i), results[i]);
        } else {
#pragma unroll
          for (int j = 0; j < kWidth; ++j) {
            const bool has_column = 8 * run_of(first + i) + j * 8 / kWidth < P::columns(a);
            own.see_if(tile.has_run(first + i) & has_column, array_of(results[i].at[j]));
          }
        }
      }
    });
#pragma unroll
    for (int i = first; i < first + kRunsOfBlock; ++i) {
      put_run(a, tile, i, results[i - first]);
      if constexpr (P::kNextRowBytes > 0) hand_on(a, tile, row_of(i), run_of(i), results[i - first]);
    }
  };
#pragma unroll
  for (int first = 0; first < 2 * P::kBlocksDown * P::kRunsAcross; first += kRunsAtOnce) {
    decltype(compute(0)) results[kBlocksAtOnce][kRunsOfBlock];
#pragma unroll
    for (int i = 0; i < kRunsAtOnce; ++i) results[i / kRunsOfBlock][i % kRunsOfBlock] = compute(first + i);
#pragma unroll
    for (int block = 0; block < kBlocksAtOnce; ++block) put_block(first + block * kRunsOfBlock, results[block]);
  }
  if constexpr (P::kMadeParts > 0) give_moments(a, tile, moments);
  if constexpr (P::kImageParts > 0) {
#pragma unroll
    for (int half = 0; half < 2 * P::kBlocksDown; half += 2) {
      give_strip_moments<P, 8 * P::kRunsAcross, P::kVolta ? 1 : 4, P::kVolta ? 4 : 8>(
          a, {tile.row_of(half), tile.row_of(half + 1)},
          [&](int lower, int j) { return tile.sum_at(sums, half + lower, j); },
          [&](int j) { return tile.column_of(j); });
    }
  }
}

}  // namespace smelt
