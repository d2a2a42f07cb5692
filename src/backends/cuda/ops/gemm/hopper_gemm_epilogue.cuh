#pragma once

#include "exact_sums.cuh"
#include "hopper_gemm_scheduler.cuh"
#include "row_moments.cuh"
#include "strip_moments.cuh"

namespace smelt {

/// A warp's way from its 16 rows of sums to memory: through staging slots and the TMA, or straight from registers.
///
/// A thread finishes its results in runs of `kRun` columns: pairs, or fours, which it holds because the weights'
/// columns are interleaved. Fours serve results of one byte for each sum: those of 8 bits, and gated ones of 16.
template <class P, class Args>
struct HopperGemmEpilogue {
  using L = HopperGemmLayout<P>;
  using Sum = typename P::Sum;
  using Packed = Word<P::kRun * P::kResultBytes>;

  SMELT_DEVICE u32 slot_address(u32 slot) const {
    return shared + L::kStaging + (warp / L::kWarpsOfSlot * P::kSlots + slot) * L::kChunkBytes;
  }

  // The residual lands in the slots from which the results will leave.
  SMELT_DEVICE void request_residual(const Tile& tile) const {
    if (elect_one()) {
      await_store_reads<P::kLaterStores>();
      barrier_expect(shared + L::kResidual + 8 * warp, P::kSlots * L::kChunkBytes);
#pragma unroll
      for (int slot = 0; slot < P::kSlots; ++slot) {
        P::load_residual(a, slot_address(slot), shared + L::kResidual + 8 * warp, tile.batch,
                         tile.row + slot / L::kChunks * 64, tile.column + slot % L::kChunks * P::kChunkColumns);
      }
    }
    __syncwarp();
  }

  // The thread's rows are numbered through its slabs, two in each.
  SMELT_DEVICE int row_of(const Tile& tile, int half) const {
    return tile.row + half / 2 * 64 + SumFragment::row(lane, 2 * half);
  }

  SMELT_DEVICE void take_moments(const Tile& tile) {
    Moments given[2 * P::kSlabs];
#pragma unroll
    for (int half = 0; half < 2 * P::kSlabs; ++half) given[half] = read_moments<P>(a, row_of(tile, half), lane % 4);
#pragma unroll
    for (int half = 0; half < 2 * P::kSlabs; ++half) given[half].join_lanes();
#pragma unroll
    for (int half = 0; half < 2 * P::kSlabs; ++half) moments[half].template take<P>(given[half]);
  }

  SMELT_DEVICE void give_moments(const Tile& tile, int tiles_across) {
#pragma unroll
    for (int half = 0; half < 2 * P::kSlabs; ++half) {
      moments[half].made.join_lanes();
      write_moments<P>(a, row_of(tile, half), moments[half].made, tile.column / P::kColumns, tiles_across, lane % 4, 4);
      moments[half].made = {};
    }
  }

  SMELT_DEVICE void mend(Sum (&sums)[P::kSlabs][L::kSums], const Tile& tile) const {
    mend_sums<P, 2 * P::kSlabs, L::kSums / 2>(
        a, tile.batch, [&](int half, int j) -> Sum& { return sums[half / 2][SumFragment::in_row(half % 2, j)]; },
        [&](int half) { return row_of(tile, half); },
        [&](int, int j) { return tile.column + SumFragment::column(lane, SumFragment::in_row(0, j)); });
    __syncwarp();
  }

  // A pair of results takes the place of its sums.
  SMELT_DEVICE void keep_results(Sum* pair, int half) const {
    if constexpr (P::kImageParts > 0) pair[0] = moments[half].latest.at[0], pair[1] = moments[half].latest.at[1];
  }

  SMELT_DEVICE void give_statistics(const Sum (&results)[P::kSlabs][L::kSums], const Tile& tile) const {
    __syncwarp();
#pragma unroll
    for (int slab = 0; slab < P::kSlabs; ++slab) {
      give_strip_moments<P, L::kSums / 2, 4, 8>(
          a, {row_of(tile, 2 * slab), row_of(tile, 2 * slab + 1)},
          [&](int lower, int j) { return results[slab][SumFragment::in_row(lower, j)]; },
          [&](int j) { return tile.column + SumFragment::column(lane, SumFragment::in_row(0, j)); });
    }
  }

  // A piece is 32 bytes of the warp's 16 rows. A thread's runs in it alternate between two rows.
  static constexpr int kPieceRuns = 16 / sizeof(Packed);

  SMELT_DEVICE u32 pair_address(u32 slot, int piece, int half) const {
    return slot + swizzled<L::kChunkRowBytes>(SumFragment::row(lane, 2 * half) * L::kChunkRowBytes + 32 * piece +
                                              lane % 4 * 8);
  }

  SMELT_DEVICE void read_piece(u32 slot, int piece, Packed (&runs)[kPieceRuns]) const {
    if constexpr (kPieceRuns == 4) {
      u32 words[4];
      load_matrices(piece_address<L::kChunkRowBytes>(slot, lane, piece), words);
#pragma unroll
      for (int i = 0; i < 4; ++i) runs[i].at[0] = words[i];
    } else {
      read_pair(pair_address(slot, piece, 0), runs[0].at), read_pair(pair_address(slot, piece, 1), runs[1].at);
    }
  }

  SMELT_DEVICE void write_piece(u32 slot, int piece, const Packed (&runs)[kPieceRuns]) const {
    if constexpr (kPieceRuns == 4) {
      const u32 words[] = {runs[0].at[0], runs[1].at[0], runs[2].at[0], runs[3].at[0]};
      store_matrices(piece_address<L::kChunkRowBytes>(slot, lane, piece), words);
    } else {
      write_pair(pair_address(slot, piece, 0), runs[0].at), write_pair(pair_address(slot, piece, 1), runs[1].at);
    }
  }

  template <class Watch>
  SMELT_DEVICE void finish(Sum (&sums)[P::kSlabs][L::kSums], const Tile& tile, u32 round, Watch& watch) {
    if constexpr (P::kHasResidual) barrier_wait(shared + L::kResidual + 8 * warp, round & 1);
    if constexpr (P::kSlots > 0 || P::kHandsOn) {
      finish_through_staging(sums, tile, watch);
    } else {
      finish_directly(sums, tile, watch);
    }
  }

  template <class Watch>
  SMELT_DEVICE void finish_through_staging(Sum (&sums)[P::kSlabs][L::kSums], const Tile& tile, Watch& watch) {
    constexpr int kPieces = L::kChunkRowBytes / 32;
    using Results = decltype(P::finish(a, watch, 0, 0, 0, {}, {}, {}, moments[0]));
#pragma unroll
    for (int chunk = 0; chunk < P::kSlabs * L::kChunks; ++chunk) {
      const int row = tile.row + chunk / L::kChunks * 64;
      const int column = tile.column + chunk % L::kChunks * P::kChunkColumns;
      const u32 slot = slot_address(P::kHasResidual ? chunk : next_slot++ % max(P::kSlots, 1));
      Packed runs[kPieces][kPieceRuns] = {};
      Results results[kPieces * kPieceRuns];
      const auto block_of = [&](int n) { return (chunk % L::kChunks * kPieces * kPieceRuns + n) / 2; };  // of four runs
      const auto run_of = [&](int n) { return tile.column / P::kRun + 4 * block_of(n) + lane % 4; };
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        if constexpr (P::kHasResidual) read_piece(slot, piece, runs[piece]);
#pragma unroll
        for (int i = 0; i < kPieceRuns; ++i) {
          const int n = piece * kPieceRuns + i, block = block_of(n);
          Sum* sum = &sums[chunk / L::kChunks][2 * P::kRun * block + i % 2 * 2];
          Array<Sum, P::kRun> run;
#pragma unroll
          for (int j = 0; j < P::kRun; ++j) run.at[j] = sum[SumFragment::in_row(0, j)];
          // Lanes past the edge repeat the last row or column; the TMA drops what they make.
          results[n] = P::finish(a, watch, tile.batch, row + SumFragment::row(lane, 2 * i), run_of(n), run,
                                 runs[piece][i], gains.at[block], moments[chunk / L::kChunks * 2 + i % 2]);
          runs[piece][i] = pack_run<typename P::Result>(results[n]);
          keep_results(sum, chunk / L::kChunks * 2 + i % 2);
          if constexpr (P::kHandsOn)
            kept[chunk / L::kChunks][block / 2][i] = 8 * block < P::columns(a) ? runs[piece][i].at[0] : 0;
        }
      }
      watch.screen(results, [&](auto& own) {
#pragma unroll
        for (int n = 0; n < kPieces * kPieceRuns; ++n)
          P::show(a, own, row + SumFragment::row(lane, 2 * n), run_of(n), results[n]);
      });
      __syncwarp();
      if constexpr (!P::kStoresResult) continue;
      if constexpr (!P::kHasResidual) {
        if (elect_one()) await_store_reads<(P::kSlots > 0 ? P::kSlots - 1 + P::kOtherStores : 0)>();
        __syncwarp();
      }
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) write_piece(slot, piece, runs[piece]);
      publish_shared();
      __syncwarp();
      if (elect_one()) P::store_chunk(a, slot, tile.batch, row, column);
    }
  }

  template <class Watch>
  SMELT_DEVICE void finish_directly(Sum (&sums)[P::kSlabs][L::kSums], const Tile& tile, Watch& watch) {
#pragma unroll
    for (int half = 0; half < 2 * P::kSlabs; ++half) {
      const int row = row_of(tile, half);
      if (row >= P::rows(a)) continue;
#pragma unroll
      for (int i = 0; i < L::kSums; i += 4) {
        const int pair = tile.column / 2 + i + lane % 4;
        Sum* sum = &sums[half / 2][i + half % 2 * 2];
        if (2 * pair < P::columns(a))
          P::finish(a, watch, tile.batch, row, pair, {sum[0], sum[1]}, {}, gains.at[i / 4], moments[half]);
        keep_results(sum, half);
      }
    }
  }

  const Args& a;
  const u32 shared;
  const int warp, lane;
  u32 next_slot = 0;
  RowMoments moments[2 * P::kSlabs];
  typename L::Vector gains;  ///< Of a residual's norm. They come early, or each chunk would wait for its own.
  u32 kept[P::kSlabs][P::kHandsOn ? P::kColumns / 16 : 1][4];  ///< The results, for the next product of a chain.
};

}  // namespace smelt
