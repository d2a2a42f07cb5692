#pragma once

#include "hopper_tiles.cuh"

namespace smelt {

/// Matrix products and implicit-GEMM convolutions on Hopper's tensor cores.
///
/// Blocks are persistent. One thread feeds a ring of stages through the TMA, and one or two warpgroups multiply: either
/// both on each tile (cooperative), or in turns (ping-pong), so that one's epilogue hides behind the other's products.
/// Each warp finishes its 16 rows alone. With split-K, the blocks of a cluster share out the depth of a single tile.
/// With multicast, the two blocks of a cluster take neighbouring rows, and each loads half of their right factor.
///
/// A slab is 64 rows of the left factor. It may instead be 8 x 8 pixels of a convolution with their halo, whose taps
/// then all read the one copy, each from its own start.
///
/// A thread finishes its results in runs of `kRun` columns: pairs, or for 8-bit results fours, which it holds because
/// the weights' columns are interleaved.
///
/// `P` gives the tactic, the sizes, and hooks that load the factors and finish the results.
template <class P, class Args>
class HopperGemm {
  using Sum = typename P::Sum;
  using Watch = typename Args::Watch;
  static constexpr int kConsumerWarps = 4 * P::kGroups;
  static constexpr int kTileWarps = P::kPingPong ? 4 : kConsumerWarps;
  static constexpr int kTileRows = 16 * kTileWarps * P::kSlabs;
  static constexpr int kSums = P::kColumns / 2;
  static constexpr int kChunks = P::kColumns / P::kChunkColumns;
  static constexpr int kChunkRowBytes = P::kChunkColumns * P::kResultBytes;
  using Packed = Word<P::kRun * P::kResultBytes>;
  static constexpr u32 kChunkBytes = 16 * kChunkRowBytes;
  static constexpr u32 kSlabBytes = P::kSlabPitch * P::kSlabLines * P::kRowBytes;
  static constexpr u32 kSlabSpace = (kSlabBytes + 1023) / 1024 * 1024;
  static constexpr u32 kLeftBytes = kTileRows / 64 * kSlabBytes;
  static constexpr u32 kLeftSpace = kTileRows / 64 * kSlabSpace;
  static constexpr int kMulticastBlocks = P::kMulticast ? 2 : 1;
  static constexpr int kCluster = P::kSplitK * kMulticastBlocks;
  static constexpr u32 kRightBytes = P::kColumns * P::kRowBytes;
  static constexpr int kOwners = P::kSplitK < 4 ? P::kSplitK : 4;
  static constexpr u32 kPartialBytes = 32 * kSums * 4;

  // Shared memory. The host's GemmTactic::shared_bytes adds up the same parts.
  static constexpr u32 kRight = P::kStages * kLeftSpace;
  static constexpr u32 kRightEnd = kRight + (P::kResidentSteps > 0 ? P::kResidentSteps : P::kStages) * kRightBytes;
  static constexpr u32 kStaging = (kRightEnd + 1023) / 1024 * 1024;
  static constexpr u32 kPartials = kStaging + kConsumerWarps * P::kSlots * kChunkBytes;
  static constexpr u32 kFull = kPartials + (P::kSplitK - 1) * (4 / kOwners) * kPartialBytes;
  static constexpr u32 kEmpty = kFull + 8 * P::kStages;
  static constexpr u32 kTurn = kEmpty + 8 * P::kStages;
  static constexpr u32 kResidual = kTurn + 8 * 2;
  static constexpr u32 kArrived = kResidual + 8 * kConsumerWarps;
  static constexpr u32 kEnd = kArrived + 8 * 4;
  static_assert(kEnd <= P::kSharedBytes, "the launch gives too little shared memory");
  static_assert(P::kSplitK == 1 || (P::kGroups == 1 && P::kSlabs == 1), "a split tile is one warpgroup's");

  struct Tile {
    int batch, row, column;
  };

 public:
  SMELT_DEVICE explicit HopperGemm(const Args& args) : a(args) {}

  SMELT_DEVICE void run() {
    if (warp == kConsumerWarps) {
      if (lane == 0) P::prefetch_maps(a);
      for (u32 barrier = kFull + 8 * lane; barrier < kEnd; barrier += 8 * 32) {
        const bool counts_warps = barrier >= kEmpty && barrier < kResidual;
        barrier_init(shared + barrier, !counts_warps     ? 1
                                       : barrier < kTurn ? kTileWarps * kMulticastBlocks
                                                         : kTileWarps);
      }
      publish_barriers();
    }
    __syncthreads();
    if constexpr (kCluster > 1) cluster_arrive();
    release_next_kernel();
    if (warp >= kConsumerWarps) {
      if constexpr (P::kMovesRegisters) shrink_registers<40>();
      if constexpr (P::kMulticast) cluster_wait();
      if (warp == kConsumerWarps && elect_one()) produce();
      if constexpr (P::kSplitK > 1) __syncwarp(), cluster_wait();
    } else {
      if constexpr (P::kMovesRegisters) grow_registers<232>();
      consume();
    }
  }

 private:
  // Columns vary fastest, so that blocks that run together share rows of the left factor in the L2 cache.
  SMELT_DEVICE Tile tile_at(int index) const {
    if (a.backwards) index = tile_count - 1 - index;
    const u32 line = u32(index) / tiles_across;
    const int row = (line % tiles_down * kMulticastBlocks + multicast_rank) * kTileRows;
    return {int(line / tiles_down), row, int(u32(index) % tiles_across * P::kColumns)};
  }

  SMELT_DEVICE void load_right(u32 slot, u32 full, const Tile& tile, int step) const {
    const u32 to = shared + kRight + slot * kRightBytes + multicast_rank * (kRightBytes / 2);
    P::load_right(a, to, full, tile.batch, tile.column + multicast_rank * (P::kColumns / 2), step);
  }

  SMELT_DEVICE void produce() const {
    Ring<P::kStages> ring;
    // Weights do not depend on earlier kernels, so the first of them are on their way before those have ended.
    int early = 0;
    if constexpr (P::kRightIsConstant) {
      const Tile tile = tile_at(first_tile);
      early = P::kResidentSteps > 0 ? P::kResidentSteps : min(steps, P::kStages);
      for (int i = 0; i < early; ++i) {
        const u32 full = shared + kFull + (P::kResidentSteps > 0 ? 0 : 8 * i);
        if (P::kResidentSteps == 0 || i == 0)
          barrier_expect(full, kLeftBytes + kRightBytes * max(P::kResidentSteps, 1));
        load_right(i, full, tile, first_step + i);
      }
      // The blocks that share these columns share out the prefetching of the rest.
      const int sharers = min(tiles_down, max(tile_stride / tiles_across, 1u));
      const int place = first_tile / tiles_across;
      for (int i = early + place; i < steps && place < sharers; i += sharers) {
        P::prefetch_right(a, tile.batch, tile.column + multicast_rank * (P::kColumns / 2), first_step + i);
      }
      if constexpr (P::kResidentSteps > 0) early = 1;
    }
    wait_for_earlier_kernels();
    for (int index = first_tile; index < tile_count; index += tile_stride) {
      const Tile tile = tile_at(index);
#pragma unroll 1
      for (int step = first_step; step < first_step + steps; ++step, ring.advance()) {
        const u32 full = shared + kFull + 8 * ring.stage;
        if (early > 0) {
          --early;
        } else {
          barrier_wait(shared + kEmpty + 8 * ring.stage, ring.parity ^ 1);
          barrier_expect(full, kLeftBytes + (P::kResidentSteps > 0 ? 0 : kRightBytes));
          if constexpr (P::kResidentSteps == 0) load_right(ring.stage, full, tile, step);
        }
#pragma unroll
        for (int row = 0; row < kTileRows; row += P::kTaps > 1 ? 64 : kTileRows) {
          P::load_left(a, shared + ring.stage * kLeftSpace + row / 64 * kSlabSpace, full, tile.batch, tile.row + row,
                       step);
        }
      }
    }
    // The other block signals this block's barriers to the end, so the block must last that long.
    for (int i = 0; P::kMulticast && i < P::kStages; ++i, ring.advance()) {
      barrier_wait(shared + kEmpty + 8 * ring.stage, ring.parity ^ 1);
    }
  }

  SMELT_DEVICE void consume() {
    constexpr int kTurns = P::kPingPong ? 2 : 1;
    const int turn = P::kPingPong ? warp / 4 : 0;
    const bool owns_rows = P::kSplitK == 1 || warp % kOwners == rank;
    Ring<P::kStages> ring;
    ring.advance(turn * steps);
    u32 round = 0;
    Watch watch = a.watch();
    if constexpr (P::kMulticast) cluster_wait();
    for (int index = first_tile + turn * tile_stride; index < tile_count; index += kTurns * tile_stride, ++round) {
      Tile tile = tile_at(index);
      tile.row += warp % kTileWarps / 4 * 64 * P::kSlabs + warp % 4 * 16;
      Sum sums[P::kSlabs][kSums];
      start_from_bias(sums, tile, owns_rows);
      if (round == 0) wait_for_earlier_kernels();
      if (P::kHasResidual && owns_rows) request_residual(tile);
      if constexpr (P::kPingPong) barrier_wait(shared + kTurn + 8 * turn, (round & 1) ^ turn ^ 1);
      multiply(sums, ring, turn);
      if constexpr (P::kPingPong) ring.advance(steps);
      if constexpr (P::kSplitK > 1) join_partial_sums(sums[0], owns_rows);
      if (!owns_rows) return;
      if constexpr (P::kHasResidual) barrier_wait(shared + kResidual + 8 * warp, round & 1);
      if constexpr (P::kSlots > 0) {
        finish_through_staging(sums, tile, watch);
      } else {
        finish_directly(sums, tile, watch);
      }
    }
    if (P::kSlots > 0 && elect_one()) await_store_reads<0>();
  }

  SMELT_DEVICE void start_from_bias(Sum (&sums)[P::kSlabs][kSums], const Tile& tile, bool wanted) const {
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      Array<float, 2> bias{};
      if constexpr (P::kHasBias) bias = load<2>(P::bias(a, tile.batch) + tile.column + 2 * i + lane % 4 * 2, wanted);
#pragma unroll
      for (int j = 0; j < 4 * P::kSlabs; ++j) sums[j / 4][i + j % 4] = Sum(bias.at[j % 2]);
    }
  }

  SMELT_DEVICE u32 slot_address(u32 slot) const { return shared + kStaging + (warp * P::kSlots + slot) * kChunkBytes; }

  // The residual lands in the slots from which the results will leave.
  SMELT_DEVICE void request_residual(const Tile& tile) const {
    if (elect_one()) {
      await_store_reads<0>();
      barrier_expect(shared + kResidual + 8 * warp, P::kSlots * kChunkBytes);
#pragma unroll
      for (int slot = 0; slot < P::kSlots; ++slot) {
        P::load_residual(a, slot_address(slot), shared + kResidual + 8 * warp, tile.batch,
                         tile.row + slot / kChunks * 64, tile.column + slot % kChunks * P::kChunkColumns);
      }
    }
    __syncwarp();
  }

  SMELT_DEVICE void free_stage(u32 stage) const {
    if constexpr (P::kMulticast) {
      if (lane < 2) barrier_arrive_in_block(shared + kEmpty + 8 * stage, lane);
    } else if (lane == 0) {
      barrier_arrive(shared + kEmpty + 8 * stage);
    }
  }

  SMELT_DEVICE void multiply(Sum (&sums)[P::kSlabs][kSums], Ring<P::kStages>& ring, int turn) const {
    const u32 own_slabs = shared + warp % kTileWarps / 4 * P::kSlabs * kSlabSpace;
    u32 previous = 0;
    pin(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
      const u64 left = describe_tile<P::kRowBytes, P::kSlabPitch>(own_slabs + ring.stage * kLeftSpace);
      const u64 right =
          describe_tile<P::kRowBytes>(shared + kRight + (P::kResidentSteps > 0 ? step : ring.stage) * kRightBytes);
      barrier_wait(shared + kFull + 8 * ring.stage, ring.parity);
      mma_begin();
#pragma unroll
      for (int i = 0; i < P::kTaps * P::kRowBytes / 32; ++i) {
        const int tap = i / (P::kRowBytes / 32), k = i % (P::kRowBytes / 32) * 2;
#pragma unroll
        for (int slab = 0; slab < P::kSlabs; ++slab) {
          P::multiply(sums[slab], left + (slab * kSlabSpace + P::tap_start(tap) * P::kRowBytes) / 16 + k,
                      right + tap * (P::kResidentSteps / P::kTaps) * kRightBytes / 16 + k);
        }
      }
      mma_commit();
      mma_await<1>();
      if (step > 0) free_stage(previous);
      previous = ring.stage;
    }
    if (P::kPingPong && lane == 0) barrier_arrive(shared + kTurn + 8 * (turn ^ 1));
    mma_await<0>();
    pin(sums);
    if (steps > 0) free_stage(previous);
  }

  // Each warp's rows belong to one block of the cluster, which adds the others' sums in a fixed order.
  SMELT_DEVICE void join_partial_sums(Sum (&sums)[kSums], bool owns_rows) const {
    // Not earlier: racecheck holds this wait until the producer comes to its own, which needs the stages freed.
    cluster_wait();
    const u32 inbox = shared + kPartials + warp / kOwners * (P::kSplitK - 1) * kPartialBytes + 16 * lane;
    const u32 arrived = shared + kArrived + 8 * warp;
    if (!owns_rows) {
      const int owner = warp % kOwners;
      const u32 to = in_block(inbox + (rank < owner ? rank : rank - 1) * kPartialBytes, owner);
#pragma unroll
      for (int i = 0; i < kSums; i += 4) {
        const auto word = [&](int j) { return bit_cast<u32>(sums[i + j]); };
        send_words(to + 128 * i, in_block(arrived, owner), word(0), word(1), word(2), word(3));
      }
      return;
    }
    if (lane == 0) barrier_expect(arrived, (P::kSplitK - 1) * kPartialBytes);
    barrier_wait(arrived, 0);
#pragma unroll
    for (int other = 0; other < P::kSplitK - 1; ++other) {
#pragma unroll
      for (int i = 0; i < kSums; i += 4) {
        u32 part[4];
        read_words(inbox + other * kPartialBytes + 128 * i, part);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i + j] += bit_cast<Sum>(part[j]);
      }
    }
  }

  // A piece is 32 bytes of the warp's 16 rows. A thread's runs in it alternate between two rows.
  static constexpr int kPieceRuns = 16 / sizeof(Packed);

  SMELT_DEVICE u32 pair_address(u32 slot, int piece, int half) const {
    return slot + swizzled<kChunkRowBytes>((lane / 4 + 8 * half) * kChunkRowBytes + 32 * piece + lane % 4 * 8);
  }

  SMELT_DEVICE void read_piece(u32 slot, int piece, Packed (&runs)[kPieceRuns]) const {
    if constexpr (kPieceRuns == 4) {
      u32 words[4];
      load_matrices(piece_address<kChunkRowBytes>(slot, lane, piece), words);
#pragma unroll
      for (int i = 0; i < 4; ++i) runs[i].at[0] = words[i];
    } else {
      read_pair(pair_address(slot, piece, 0), runs[0].at), read_pair(pair_address(slot, piece, 1), runs[1].at);
    }
  }

  SMELT_DEVICE void write_piece(u32 slot, int piece, const Packed (&runs)[kPieceRuns]) const {
    if constexpr (kPieceRuns == 4) {
      const u32 words[] = {runs[0].at[0], runs[1].at[0], runs[2].at[0], runs[3].at[0]};
      store_matrices(piece_address<kChunkRowBytes>(slot, lane, piece), words);
    } else {
      write_pair(pair_address(slot, piece, 0), runs[0].at), write_pair(pair_address(slot, piece, 1), runs[1].at);
    }
  }

  SMELT_DEVICE void finish_through_staging(Sum (&sums)[P::kSlabs][kSums], const Tile& tile, Watch& watch) {
    constexpr int kPieces = kChunkRowBytes / 32;
#pragma unroll
    for (int chunk = 0; chunk < P::kSlabs * kChunks; ++chunk) {
      const int row = tile.row + chunk / kChunks * 64;
      const int column = tile.column + chunk % kChunks * P::kChunkColumns;
      const u32 slot = slot_address(P::kHasResidual ? chunk : next_slot++ % P::kSlots);
      Packed runs[kPieces][kPieceRuns] = {};
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        if constexpr (P::kHasResidual) read_piece(slot, piece, runs[piece]);
#pragma unroll
        for (int i = 0; i < kPieceRuns; ++i) {
          const int block = kPieceRuns / 2 * (chunk % kChunks * kPieces + piece) + i / 2;  // of four runs
          const Sum* sum = &sums[chunk / kChunks][2 * P::kRun * block + i % 2 * 2];
          Array<Sum, P::kRun> run;
#pragma unroll
          for (int j = 0; j < P::kRun; ++j) run.at[j] = sum[j / 2 * 4 + j % 2];
          // Lanes past the edge repeat the last row or column; the TMA drops what they make.
          runs[piece][i] = P::finish(a, watch, tile.batch, row + lane / 4 + i % 2 * 8,
                                     tile.column / P::kRun + 4 * block + lane % 4, run, runs[piece][i]);
        }
      }
      if constexpr (!P::kHasResidual) {
        if (elect_one()) await_store_reads<P::kSlots - 1>();
        __syncwarp();
      }
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) write_piece(slot, piece, runs[piece]);
      publish_shared();
      __syncwarp();
      if (elect_one()) P::store_chunk(a, slot, tile.batch, row, column);
    }
  }

  SMELT_DEVICE void finish_directly(Sum (&sums)[P::kSlabs][kSums], const Tile& tile, Watch& watch) const {
#pragma unroll
    for (int half = 0; half < 2 * P::kSlabs; ++half) {
      const int row = tile.row + half / 2 * 64 + half % 2 * 8 + lane / 4;
      if (row >= P::rows(a)) continue;
#pragma unroll
      for (int i = 0; i < kSums; i += 4) {
        const int pair = tile.column / 2 + i + lane % 4;
        const Sum* sum = &sums[half / 2][i + half % 2 * 2];
        if (2 * pair < P::columns(a)) P::finish(a, watch, tile.batch, row, pair, {sum[0], sum[1]}, {});
      }
    }
  }

  const Args& a;
  const u32 shared = shared_base();
  const int warp = warp_index();
  const int lane = threadIdx.x % 32;
  const u32 tiles_across = (P::columns(a) + P::kColumns - 1) / P::kColumns;
  const u32 tiles_down = (P::rows(a) + kTileRows * kMulticastBlocks - 1) / (kTileRows * kMulticastBlocks);
  const int tile_count = tiles_across * tiles_down * P::batches(a);
  const int first_tile = blockIdx.x / kCluster;
  const int tile_stride = gridDim.x / kCluster;
  const int multicast_rank = blockIdx.x % kMulticastBlocks;
  const int rank = blockIdx.x % P::kSplitK;
  const int first_step = P::steps(a) * rank / P::kSplitK;
  const int steps = P::steps(a) * (rank + 1) / P::kSplitK - first_step;
  u32 next_slot = 0;
};

}  // namespace smelt
