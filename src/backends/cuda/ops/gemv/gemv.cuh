#pragma once

#include "ampere_tiles.cuh"
#include "packed_codes.cuh"

namespace smelt {

SMELT_DEVICE void prefetch_in_block(const void* from, int bytes) {
  if (128 * threadIdx.x < bytes) prefetch_to_cache(static_cast<const u8*>(from) + 128 * threadIdx.x);
}

SMELT_DEVICE void prefetch_to_l1_in_block(u32 scratch, const void* from, i64 bytes) {
  constexpr int kMostBytes = 16 << 10;
  for (int at = 32 * threadIdx.x; bytes <= kMostBytes && at + 4 <= bytes; at += 32 * blockDim.x)
    prefetch_to_l1(scratch, static_cast<const u8*>(from) + at);
}

/// A product of up to 8 rows at the speed of memory. The weights take the tensor cores' larger side: a warp multiplies
/// the 16 columns of a tile, 128 bytes of each in a step, and `kSplit` warps share out a tile's depth. A sum does not
/// care about the order of its terms, so a lane simply takes neighbouring places along the depth, of both factors.
///
/// Each warp streams its weights through a ring of its own. It fills that before it waits for the earlier kernels, and
/// goes on from tile to tile without draining it.
template <class P, class Args>
class Gemv {
  using Element = typename P::Element;
  static constexpr int kThreads = 256;
  static constexpr int kTiles = 8 / P::kSplit;  // in a group, which a block takes at once
  static constexpr int kGroups = (P::kColumns + 16 * kTiles - 1) / (16 * kTiles);
  static constexpr int kSteps = (P::kRowBytes + 128 * P::kSplit - 1) / (128 * P::kSplit);
  static constexpr bool kHasWholeSteps = P::kRowBytes % (128 * P::kSplit) == 0;
  static constexpr int kPartials = 8 * P::kStages * P::kStageBytes;
  static constexpr int kScratch = kPartials + 8 * 16 * 8 * 4;
  static constexpr int kStaged = kScratch + 4 * kThreads;
  // Half a step has four chunks of 16 bytes. A lane takes one of them or, as a chunk of codes has one scale, a word of
  // each.
  static constexpr int kPieces = P::kIsPacked ? 4 : 1;
  static constexpr int kWords = P::kIsPacked ? 8 * sizeof(Element) / P::kBits : 4;

  struct Left {
    u32 words[kPieces][kWords];
  };

 public:
  SMELT_DEVICE explicit Gemv(const Args& args) : a(args) {}

  SMELT_DEVICE void run() {
#pragma unroll
    for (int stage = 0; stage < P::kStages; ++stage) fetch(stage);
    P::prefetch_vectors(a);
    release_next_kernel();
    wait_for_earlier_kernels();
    P::prefetch_operands(a, shared_base() + kScratch + 4 * threadIdx.x);
    const u8* left = locate_left();
    auto watch = a.watch();
    int stage = 0;
    Left next = load_left(left, 0, 0);
    for (int group = first_group; group < kGroups; group += P::kBlocks) {
      float sums[4] = {};
#pragma unroll 1
      for (int step = 0; step < kSteps; ++step) {
        await_copies<P::kStages - 1>();
        __syncwarp();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Left x = next;
          next = load_left(left, half == 0 ? step : step + 1 < kSteps ? step + 1 : 0, 1 - half);
          if (!kHasWholeSteps && offset_of(step, 4 * half) >= P::kRowBytes) continue;
          if constexpr (P::kIsPacked) {
            multiply_codes(sums, x, stage, half);
          } else {
            multiply_floats(sums, x, stage, half);
          }
        }
        __syncwarp();
        fetch(stage);
        stage = stage + 1 < P::kStages ? stage + 1 : 0;
      }
      finish(sums, group, watch);
    }
    await_copies<0>();
  }

 private:
  SMELT_DEVICE int offset_of(int step, int chunk) const {
    return (step * P::kSplit + warp % P::kSplit) * 128 + 16 * chunk;
  }
  SMELT_DEVICE u32 stage_at(int stage) const { return (stage * 8 + warp) * P::kStageBytes; }
  // A line of memory must land in one line of shared memory, or each of its chunks becomes a request of its own. The
  // swizzle keeps the banks apart, both for a chunk of 8 columns and for four chunks of two.
  SMELT_DEVICE u32 chunk_at(int stage, int column, int chunk) const {
    return shared_base() + stage_at(stage) + 128 * column + 16 * (chunk ^ (column % 2 * 4 + column % 8 / 2));
  }

  SMELT_DEVICE void fetch(int stage) {
    const int tile = fetched_group * kTiles + warp / P::kSplit, offset = offset_of(fetched_step, lane % 8);
    if (fetched_group < kGroups && (kHasWholeSteps || offset_of(fetched_step, 0) < P::kRowBytes)) {
      const bool is_inside = kHasWholeSteps || offset < P::kRowBytes;
#pragma unroll
      for (int first = 0; first < 16; first += 4) {
        const int column = min(16 * tile + first + lane / 8, P::kStoredColumns - 1);
        copy_async(chunk_at(stage, first + lane / 8, lane % 8),
                   P::weights(a) + i64(column) * P::kPitch + (is_inside ? offset : 0), is_inside ? 16 : 0);
      }
      if constexpr (P::kIsPacked) {
        const i64 record = i64(min(tile, (P::kColumns - 1) / 16)) * ((P::kPitch + 127) / 128) + offset / 128;
#pragma unroll
        for (int first = 0; first < P::kRecordBytes; first += 512) {
          const int place = first + 16 * lane;
          if (place < P::kRecordBytes)
            copy_async(shared_base() + stage_at(stage) + 2048 + place, P::records(a) + record * P::kRecordBytes + place,
                       16);
        }
      }
    }
    if (++fetched_step == kSteps) fetched_step = 0, fetched_group += P::kBlocks;
    commit_copies();
  }

  // This lane's row of the left factor, in shared memory if all the rows fit there.
  SMELT_DEVICE const u8* locate_left() const {
    const int own = min(lane / 4, rows - 1);
    if (P::kStagedRows == 0 || P::rows(a) > P::kStagedRows)
      return reinterpret_cast<const u8*>(P::left(a, first_row + own));
    u8* const staged = shared_memory() + kStaged;
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      if constexpr (P::kHasLeftHook) {
        P::compute_left(a, row, reinterpret_cast<Element*>(staged + row * P::kStagedPitch));
      } else {
        constexpr int kCount = P::kLeftBytes / 16;
        Word<16> words[(kCount + kThreads - 1) / kThreads];
#pragma unroll
        for (int i = 0; i < kCount; i += kThreads)
          words[i / kThreads] =
              reinterpret_cast<const Word<16>*>(P::left(a, row))[min(i + int(threadIdx.x), kCount - 1)];
#pragma unroll
        for (int i = 0; i < kCount; i += kThreads) {
          if (i + threadIdx.x < kCount)
            reinterpret_cast<Word<16>*>(staged + row * P::kStagedPitch)[i + threadIdx.x] = words[i / kThreads];
        }
      }
    }
    __syncthreads();
    return staged + own * P::kStagedPitch;
  }

  SMELT_DEVICE Left load_left(const u8* row, int step, int half) const {
    constexpr int kWidth = kWords < 4 ? kWords : 4;
    Left x{};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int offset = offset_of(step, 4 * half + (P::kIsPacked ? piece : lane % 4));
      if (!kHasWholeSteps && offset >= P::kRowBytes) continue;
      const auto* from =
          reinterpret_cast<const Word<4 * kWidth>*>(row + (P::kIsPacked ? (offset + lane % 4 * 4) * kWords : offset));
#pragma unroll
      for (int i = 0; i < kWords; i += kWidth) {
        const Word<4 * kWidth> word = from[i / kWidth];
#pragma unroll
        for (int j = 0; j < kWidth; ++j) x.words[piece][i + j] = word.at[j];
      }
    }
    return x;
  }

  static SMELT_DEVICE void multiply(float (&sums)[4], const u32 (&upper)[kWords], const u32 (&lower)[kWords],
                                    u32 (&x)[kWords]) {
    prepare_fragment<Element>(x);
#pragma unroll
    for (int i = 0; i < kWords; i += 2) {
      const u32 weights[] = {upper[i], lower[i], upper[i + 1], lower[i + 1]};
      warp_mma(Element{}, Element{}, sums, weights, x[i], x[i + 1]);
    }
  }

  SMELT_DEVICE void multiply_floats(float (&sums)[4], Left& x, int stage, int half) const {
    u32 weights[2][4];
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      read_words(chunk_at(stage, 8 * lower + lane / 4, 4 * half + lane % 4), weights[lower]);
      prepare_fragment<Element>(weights[lower]);
    }
    multiply(sums, weights[0], weights[1], x.words[0]);
  }

  // The tensor cores take the codes themselves, and each chunk's sum is scaled afterwards.
  SMELT_DEVICE void multiply_codes(float (&sums)[4], Left& x, int stage, int half) const {
    constexpr int kCount = (P::kStepScales + 1) / 2;
    const auto* const all_scales = reinterpret_cast<const typename P::Scale*>(shared_memory() + stage_at(stage) + 2048);
    u32 codes[2][4], zeros[2];
    Array<float, kCount> scales[2];
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      load_matrices(chunk_at(stage, 8 * lower + lane % 8, 4 * half + lane / 8), codes[lower]);
      const int first = (8 * lower + lane / 4) * P::kStepScales + half * P::kStepScales / 2;
      scales[lower] = load<kCount>(all_scales + first);
      zeros[lower] = 0x01010101u << (P::kBits - 1);
      if constexpr (P::kHasZeroPoints) {
        const u8* const all_zeros = reinterpret_cast<const u8*>(all_scales + 16 * P::kStepScales);
        zeros[lower] = *reinterpret_cast<const u32*>(all_zeros + first / 4 * 4) >> first % 4 * 8;
      }
    }
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk) {
      const int block = chunk * kCount / 4;
      u32 weights[2][kWords];
#pragma unroll
      for (int lower = 0; lower < 2; ++lower)
        unpack_codes<P::kBits>(Element{}, codes[lower][chunk], zeros[lower] >> 8 * block & 0xFF, weights[lower]);
      float part[4] = {};
      multiply(part, weights[0], weights[1], x.words[chunk]);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += scales[i / 2].at[block] * part[i];
    }
  }

  template <class Watch>
  SMELT_DEVICE void finish(const float (&sums)[4], int group, Watch& watch) const {
    auto* partials = reinterpret_cast<float(*)[8][16]>(shared_memory() + kPartials);
    if (group != first_group) __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) partials[warp][SumFragment::column(lane, i)][SumFragment::row(lane, i)] = sums[i];
    __syncthreads();
#pragma unroll 1
    for (int i = P::kSumsOfResult * threadIdx.x; i < rows * kTiles * 16; i += P::kSumsOfResult * kThreads) {
      const int place = i % 16, tile = i / 16 % kTiles, row = i / (16 * kTiles);
      float whole[P::kSumsOfResult] = {};
#pragma unroll
      for (int j = 0; j < P::kSplit * P::kSumsOfResult; ++j)
        whole[j / P::kSplit] += partials[tile * P::kSplit + j % P::kSplit][row][place + j / P::kSplit];
      const int column =
          (group * kTiles + tile) * 16 + (P::kIsInterleaved ? place % 8 / 2 * 4 + place / 8 * 2 + place % 2 : place);
      if (column < P::kColumns) P::finish(a, watch, first_row + row, column / P::kSumsOfResult, whole);
    }
  }

  const Args& a;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first_group = blockIdx.x % P::kBlocks, first_row = blockIdx.x / P::kBlocks * 8;
  const int rows = min(P::rows(a) - first_row, 8);
  int fetched_group = first_group, fetched_step = 0;
};

}  // namespace smelt
