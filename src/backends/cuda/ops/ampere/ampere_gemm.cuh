#pragma once

#include "ampere_gemm_epilogue.cuh"
#include "ampere_gemm_loader.cuh"
#include "ampere_gemm_split.cuh"
#include "exact_sums.cuh"
#include "volta_gemm_multiplier.cuh"

namespace smelt {

/// Each step is fetched whole, and multiplied whole. It serves rows of one slice, and loads that wait in
/// registers: Volta's, Turing's and a hook's.
template <class P, class Loader, class Multiplier, class Sums, class Work>
SMELT_DEVICE void multiply_by_steps(Loader& loader, Multiplier& multiplier, Sums& sums, int steps, Work meanwhile) {
  using Copy = Transfer<P::kTuring>;
  constexpr int kAhead = P::kStages - 1;
  static_assert(!(P::kTuring || P::kHasLeftHook) || kAhead == 1, "registers hold one step");
#pragma unroll 1
  for (int step = 0; step < kAhead; ++step) {
    if (step < steps) loader.fetch_first(step, step >= P::kEarlySteps), loader.deposit(step);
    Copy::commit();
  }
  meanwhile();
  int stage = 0, free_stage = kAhead;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    Copy::template await<kAhead - 1>();
    if (step + kAhead < steps) loader.fetch(step + kAhead, free_stage);
    Copy::commit();
#pragma unroll
    for (int slice = 0; slice < Loader::T::kSlices; ++slice)
      multiplier.multiply(sums, multiplier.load(step, stage, slice));
    if (step + kAhead < steps) loader.deposit(free_stage);
    free_stage = stage;
    stage = stage == kAhead ? 0 : stage + 1;
  }
}

/// What `multiply_by_slices` starts from.
template <class P, class Loader>
SMELT_DEVICE void fill_stages(Loader& loader, int steps, int steps_with_weights) {
#pragma unroll 1
  for (int step = 0; step < P::kStages; ++step) {
    if (step < steps) loader.fetch_first(step, step >= steps_with_weights);
    // The first step, which fetches nothing, commits the last of these.
    if (step < P::kStages - 1) commit_copies();
  }
}

/// Each slice is multiplied while the next one's fragments and a part of a later step are
/// on their way, and the barrier comes before a step's last, so the tensor cores have work when it opens.
template <class P, class Loader, class Multiplier, class Sums>
SMELT_DEVICE void multiply_by_slices(Loader& loader, Multiplier& multiplier, Sums& sums, int steps) {
  constexpr int kSlices = Loader::T::kSlices, kAhead = P::kStages - 1;
  // With two stages, the copies must have time to arrive within their step.
  constexpr int kFetchingSlices = kAhead == 1 ? (kSlices + 2) / 3 : kSlices - 1;
  Transfer<false>::await<kAhead - 1>();
  typename Multiplier::Fragments fragments[2];
  fragments[0] = multiplier.load(0, 0, 0);
  int stage = 0, free_stage = kAhead;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      if (slice == kSlices - 1) {
        commit_copies();
        Transfer<false>::await<kAhead - 1>();
        free_stage = stage;
        stage = stage == kAhead ? 0 : stage + 1;
      }
      fragments[(slice + 1) % 2] = multiplier.load(step + (slice + 1) / kSlices, stage, (slice + 1) % kSlices);
      if (!P::kStagesHoldAll && slice < kFetchingSlices)
        loader.fetch(step + kAhead, free_stage, step > 0 && step + kAhead < steps, {slice, kFetchingSlices});
      multiplier.multiply(sums, fragments[slice % 2]);
    }
  }
}

template <class P, class Args>
SMELT_DEVICE void finish_sums(const Args& a, const AmpereTile<P, Args>& tile,
                              typename AmpereTile<P, Args>::Sums& sums) {
  if constexpr (P::kMendsSums) {
    mend_sums<P, 2 * P::kBlocksDown, 8 * P::kRunsAcross>(
        a, tile.batch, [&](int half, int j) -> float& { return tile.sum_at(sums, half, j); },
        [&](int half) { return tile.row_of(half); }, [&](int, int j) { return tile.column_of(j); });
  }
  RowMoments moments[2 * P::kBlocksDown];
  if constexpr (P::kGivenParts > 0) take_norms(tile, moments);
  if constexpr (P::kHasBiasOfNorm) add_bias_of_norm(tile, sums, moments);
  finish_tile(a, tile, sums, moments);
}

/// Matrix products and implicit-GEMM convolutions on the tensor cores from Volta on. A block makes one tile, from a
/// ring of stages that all its threads fill.
///
/// `P` gives the tactic, the sizes, and hooks that locate the factors and finish the results.
template <class P, class I, class Args>
SMELT_DEVICE void ampere_gemm(const Args& a, u32 job) {
  const AmpereTile<P, Args> tile{a, job};
  AmpereGemmLoader<P, I, Args> loader{a, tile};
  auto multiplier = [&] {
    if constexpr (P::kVolta) {
      return VoltaGemmMultiplier<P, Args>{{a, tile}};
    } else {
      return AmpereGemmMultiplier<P, Args>{a, tile};
    }
  }();
  typename AmpereTile<P, Args>::Sums sums;
  loader.locate_rows();
  if constexpr (P::kShifts > 1) multiplier.find_edges();
  multiplier.start_from(multiplier.load_bias(), sums);
  if constexpr (P::kRightIsConstant && !P::kTuring && !P::kStagesHoldAll) loader.prefetch_weights();
  if constexpr (P::kHasBiasOfNorm) fetch_bias_of_norm(a, tile);
  if constexpr (!P::kLeftIsOnChip) {
    if constexpr (P::kEarlySteps > 0) {
#pragma unroll 1
      for (int step = 0; step < min(P::kEarlySteps, tile.steps); ++step) loader.fetch_right(step, step);
    }
    take_turn();
  }
  const auto given = [&] {
    if constexpr (P::kGivenParts > 0) {
      return GivenMoments<P, Args>{a, tile};
    } else {
      return nullptr;
    }
  }();
  const auto meanwhile = [&] {
    if constexpr (P::kGivenParts > 0) given.work_out_norms();
    if constexpr (P::kHasResidual) StagedResidual<P, Args>::fetch(a, tile);
  };
  if constexpr (P::kTuring || P::kHasLeftHook || P::kRowBytes == 32) {
    multiply_by_steps<P>(loader, multiplier, sums, tile.steps, meanwhile);
  } else {
    fill_stages<P>(loader, tile.steps, P::kEarlySteps);
    meanwhile();
    multiply_by_slices<P>(loader, multiplier, sums, tile.steps);
  }
  if constexpr (P::kHasResidual) Transfer<false>::await<0>();
  if constexpr (P::kSplitsK) {
    if (!join_partial_sums(a, tile, sums)) return;
  }
  finish_sums(a, tile, sums);
}

/// Likewise where a block takes one tile after another. They have the same columns, whose weights all stay in the
/// stages, and the next tile's rows arrive while it finishes the last.
template <class P, class I, class Args>
SMELT_DEVICE void persistent_ampere_gemm(const Args& a) {
  using T = AmpereTile<P, Args>;
  const u32 jobs = T{a, 0}.tiles_down * T{a, 0}.tiles_across;
  const auto tile_of = [&](u32 turn) { return T{a, a.backwards ? jobs - 1 - turn : turn}; };
  typename T::Sums sums;
  take_turn();
  // Its first turn finishes nothing, and its last fetches nothing.
#pragma unroll 1
  for (u32 turn = blockIdx.x;; turn += gridDim.x) {
    const bool is_first = turn == blockIdx.x;
    const T tile = tile_of(turn);
    AmpereGemmLoader<P, I, Args> loader{a, tile};
    AmpereGemmMultiplier<P, Args> multiplier{a, tile};
    typename decltype(multiplier)::Bias bias;
    if (turn < jobs) {
      bias = multiplier.load_bias();
      loader.locate_rows();
      fill_stages<P>(loader, tile.steps, is_first ? 0 : P::kStages);
    }
    if (!is_first) finish_sums(a, tile_of(turn - gridDim.x), sums);
    if (turn >= jobs) return;
    if constexpr (P::kShifts > 1) multiplier.find_edges();
    multiplier.start_from(bias, sums);
    if constexpr (P::kHasResidual) {
      // The last tile's must have been read.
      __syncthreads();
      StagedResidual<P, Args>::fetch(a, tile);
    }
    multiply_by_slices<P>(loader, multiplier, sums, tile.steps);
    if constexpr (P::kHasResidual) Transfer<false>::await<0>();
  }
}

/// One link of a chain. A block makes all the tiles of its rows, so that the next link finds them in shared memory.
template <class P, class I, class Args>
SMELT_DEVICE void ampere_link(const Args& a) {
  const u32 tiles = P::tiles_across(a);
#pragma unroll 1
  for (u32 tile = 0; tile < tiles; ++tile) {
    // The last tile's stages must have been read before they are filled again.
    if (P::kLeftIsOnChip || tile > 0) __syncthreads();
    ampere_gemm<P, I>(a, block_in_order(a.backwards) * tiles + tile);
  }
}

}  // namespace smelt
