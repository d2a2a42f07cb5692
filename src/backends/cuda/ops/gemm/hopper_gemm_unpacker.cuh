#pragma once

#include "hopper_gemm_scheduler.cuh"
#include "packed_codes.cuh"

namespace smelt {

/// The warpgroup that feeds the ring of stages where the weights are packed. Their codes pass through its registers
/// and become the stage's right factor, while the TMA brings the left one.
template <class P, class Args>
struct HopperGemmUnpacker {
  using L = HopperGemmLayout<P>;
  using Element = typename P::Element;
  using Scale = typename P::Scale;
  static constexpr int kLineBytes = P::kRowBytes / sizeof(Element) * P::kBits / 8;
  static constexpr int kBlockBytes = 128 / P::kStepScales;
  static constexpr int kPiecesOfLine = kLineBytes / 16, kPieces = P::kColumns * kPiecesOfLine;
  static constexpr int kOwnPieces = (kPieces + 127) / 128;
  /// Steps whose codes are on their way, to cover a trip to memory.
  static constexpr int kAhead = kOwnPieces <= 2 ? 4 : 2;

  /// 16 bytes of a column's codes, which lie in one block.
  struct Piece {
    Word<16> codes;
    Scale scale;
    u8 zero;
  };

  SMELT_DEVICE Piece fetch(const Tile& tile, int step, int piece) const {
    const u32 column = min(tile.column + piece / kPiecesOfLine, P::kStoredColumns - 1);
    // Past the depth, any code meets zeros.
    const u32 offset = min(step * kLineBytes + piece % kPiecesOfLine * 16, P::kPitch - 16);
    const u8* const record = record_at<P>(a, column, offset);
    const u32 entry = column % 16 * P::kStepScales + offset % 128 / kBlockBytes;
    return {read_only(reinterpret_cast<const Word<16>*>(codes_at<P>(a, column, offset))),
            reinterpret_cast<const Scale*>(record)[entry],
            u8(P::kHasZeroPoints ? record[16 * P::kStepScales * sizeof(Scale) + entry] : 1 << (P::kBits - 1))};
  }

  /// The first block of each column brings its codes and scales into the L2 cache, further ahead than registers reach.
  SMELT_DEVICE void prefetch(const Tile& tile, int thread) const {
    if (tile.row > 0 || thread >= P::kColumns) return;
    const u32 column = min(tile.column + thread, P::kStoredColumns - 1);
    const int end = min((work.first_step + work.steps) * kLineBytes, P::kPitch);
#pragma unroll 1
    for (int offset = work.first_step * kLineBytes; offset < end; offset += 128) {
      prefetch_to_cache(codes_at<P>(a, column, offset));
      if (column % 16 * 128 < P::kRecordBytes) prefetch_to_cache(record_at<P>(a, column, offset) + column % 16 * 128);
    }
  }

  SMELT_DEVICE void deposit(u32 stage, const Piece& given, int piece) const {
    constexpr int kWordsOfCodes = 32 / P::kBits * sizeof(Element) / 4;
    u32 words[4][kWordsOfCodes];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      unpack_weights<P::kBits>(Element{}, given.codes.at[i], given.zero, given.scale, words[i]);
#pragma unroll
    for (int chunk = 0; chunk < kWordsOfCodes; ++chunk) {
      const auto word = [&](int i) { return words[(4 * chunk + i) / kWordsOfCodes][(4 * chunk + i) % kWordsOfCodes]; };
      write_words(shared + L::kRight + stage * L::kRightBytes +
                      (swizzled<P::kRowBytes>(piece * kWordsOfCodes * 16) ^ chunk * 16),
                  {word(0), word(1), word(2), word(3)});
    }
  }

  SMELT_DEVICE void produce() const {
    const int thread = threadIdx.x % 128;
    Ring<P::kStages> ring;
    for (int index = work.first_tile; index < work.tile_count; index += work.tile_stride) {
      const Tile tile = work.tile_at(index);
      Piece pieces[kAhead][kOwnPieces];
      const auto fetch_step = [&](int slot, int step) {
#pragma unroll
        for (int i = 0; i < kOwnPieces; ++i) pieces[slot][i] = fetch(tile, work.first_step + step, thread + 128 * i);
      };
#pragma unroll
      for (int slot = 0; slot < kAhead; ++slot) fetch_step(slot, slot);
      prefetch(tile, thread);
      if (index == work.first_tile) take_turn();
#pragma unroll 1
      for (int first = 0; first < work.steps; first += kAhead) {
#pragma unroll
        for (int slot = 0; slot < kAhead; ++slot) {
          if (first + slot >= work.steps) break;
          const u32 full = shared + L::kFull + 8 * ring.stage;
          barrier_wait(shared + L::kEmpty + 8 * ring.stage, ring.parity ^ 1);
          if (thread == 0) {
            barrier_expect(full, L::kLeftBytes);
            P::load_left(a, shared + ring.stage * L::kLeftSpace, full, tile.batch, tile.row,
                         work.first_step + first + slot);
          }
#pragma unroll
          for (int i = 0; i < kOwnPieces; ++i) {
            if (kPieces % 128 == 0 || thread + 128 * i < kPieces)
              deposit(ring.stage, pieces[slot][i], thread + 128 * i);
          }
          publish_shared();
          __syncwarp();
          if (thread % 32 == 0) barrier_arrive(full);
          fetch_step(slot, first + slot + kAhead);
          ring.advance();
        }
      }
    }
  }

  const Args& a;
  const TileScheduler<P, Args>& work;
  const u32 shared;
};

}  // namespace smelt
