#pragma once

#include "ampere_tiles.cuh"

namespace smelt {

/// Where a row of the left factor starts, or what a step adds to that: an offset in elements, and a pixel.
template <class I>
struct Place {
  I offset;
  int y, x;
};

/// Matrix products and implicit-GEMM convolutions on the tensor cores from Turing on. A block makes one tile, from a
/// ring of stages that all its threads fill.
///
/// Each run of 32 columns is interleaved on its way to shared memory, so that a thread ends up with 8 neighbours in
/// each of its rows, and stores them as one vector.
///
/// `P` gives the tactic, the sizes, and hooks that locate the factors and finish the results.
template <class P, class I, class Args>
class AmpereGemm {
  using Left = typename P::Left;
  using Right = typename P::Right;
  using Sum = typename P::Sum;
  using Copy = Transfer<P::kTuring>;
  static constexpr int kTileRows = P::kWarpsDown * P::kBlocksDown * 16;
  static constexpr int kTileColumns = P::kWarpsAcross * P::kRunsAcross * 32;
  static constexpr int kChunks = P::kRowBytes / 16;
  static constexpr int kRowsAtOnce = 32 * P::kWarpsDown * P::kWarpsAcross / kChunks;
  static constexpr int kLeftCopies = (kTileRows + kRowsAtOnce - 1) / kRowsAtOnce;
  static constexpr int kRightCopies = (kTileColumns + kRowsAtOnce - 1) / kRowsAtOnce;
  static constexpr u32 kRight = kTileRows * P::kRowBytes;
  static constexpr u32 kStageBytes = kRight + kTileColumns * P::kRowBytes;
  static constexpr int kAhead = P::kStages - 1;
  static_assert(!P::kTuring || kAhead == 1, "registers hold one step");

 public:
  SMELT_DEVICE explicit AmpereGemm(const Args& args) : a(args) {}

  SMELT_DEVICE void run() {
    locate_rows();
    start_from_bias();
    release_next_kernel();
    wait_for_earlier_kernels();
    const int steps = P::steps(a);
#pragma unroll
    for (int step = 0; step < kAhead; ++step) {
      if (step < steps) fetch(step, step), deposit(step);
      Copy::commit();
    }
    int stage = 0, free_stage = kAhead;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      Copy::template await<kAhead - 1>();
      if (step + kAhead < steps) fetch(step + kAhead, free_stage);
      Copy::commit();
      multiply(shared + stage * kStageBytes);
      if (step + kAhead < steps) deposit(free_stage);
      free_stage = stage;
      stage = stage == kAhead ? 0 : stage + 1;
    }
    finish();
  }

 private:
  // The column that a line of the right tile holds. A lane's sums are its pair of lines in each of four groups of 8,
  // so exchanging the numbers of the pair and of the group makes them 8 neighbours.
  static SMELT_DEVICE int interleaved_column(int line) {
    constexpr int kPairBits = 0b00110, kGroupBits = 0b11000;
    return (line & ~(kPairBits | kGroupBits)) | (line & kPairBits) << 2 | (line & kGroupBits) >> 2;
  }

  // Rows and columns past the edge repeat the last one, and their results are dropped.
  SMELT_DEVICE void locate_rows() {
#pragma unroll
    for (int i = 0; i < kLeftCopies; ++i) {
      left_rows[i] = P::locate_row(a, batch, min(first_row + own_line + i * kRowsAtOnce, P::rows(a) - 1));
    }
#pragma unroll
    for (int i = 0; i < kRightCopies; ++i) {
      const int line = own_line + i * kRowsAtOnce;
      right_rows[i] = P::locate_column(a, batch, min(first_column + interleaved_column(line), P::columns(a) - 1));
    }
  }

  SMELT_DEVICE void start_from_bias() {
#pragma unroll
    for (int i = 0; i < 2 * P::kRunsAcross; ++i) {
      Array<float, 4> bias{};
      if constexpr (P::kHasBias) bias = load<4>(P::bias(a, batch) + own_column + i / 2 * 32 + i % 2 * 4);
#pragma unroll
      for (int j = 0; j < 8 * P::kBlocksDown; ++j) sums[j / 8][8 * i + j % 8] = Sum(bias.at[j % 8 / 4 * 2 + j % 2]);
    }
  }

  // Calls visit(i, address) for each of this thread's chunks among `kRows` rows.
  template <int kRows, class Visit>
  SMELT_DEVICE void for_each_chunk(u32 tile, Visit visit) const {
#pragma unroll
    for (int i = 0; i * kRowsAtOnce < kRows; ++i) {
      if (kRows % kRowsAtOnce != 0 && own_line + i * kRowsAtOnce >= kRows) continue;
      visit(i, tile + i * kRowsAtOnce * P::kRowBytes + swizzled<P::kRowBytes>(16 * threadIdx.x));
    }
  }

  SMELT_DEVICE void fetch(int step, int stage) {
    constexpr int kChunkElements = 16 / sizeof(Left);
    const int first = threadIdx.x % kChunks * kChunkElements;
    const Place<I> tap = P::locate_step(a, step);
    const int bytes =
        P::kWholeSteps ? 16 : min(max(P::depth_from(a, step) - first, 0), kChunkElements) * int(sizeof(Left));
    for_each_chunk<kTileRows>(shared + stage * kStageBytes, [&](int i, u32 to) {
      const bool inside = P::inside(a, left_rows[i].y + tap.y, left_rows[i].x + tap.x) && bytes > 0;
      left_copies[i].fetch(to, P::left(a) + (inside ? left_rows[i].offset + tap.offset + first : 0),
                           inside ? bytes : 0);
    });
    // Weights are padded with zeros to whole steps.
    const int right_bytes = P::kRightIsConstant ? 16 : bytes;
    for_each_chunk<kTileColumns>(shared + stage * kStageBytes + kRight, [&](int i, u32 to) {
      const I offset = right_rows[i] + I(step) * (kChunks * kChunkElements) + first;
      right_copies[i].fetch(to, P::right(a) + (right_bytes > 0 ? offset : 0), right_bytes);
    });
  }

  SMELT_DEVICE void deposit(int stage) const {
    for_each_chunk<kTileRows>(shared + stage * kStageBytes, [&](int i, u32 to) { left_copies[i].deposit(to); });
    for_each_chunk<kTileColumns>(shared + stage * kStageBytes + kRight,
                                 [&](int i, u32 to) { right_copies[i].deposit(to); });
  }

  SMELT_DEVICE void multiply(u32 stage) {
    constexpr u32 kBlockBytes = 16 * P::kRowBytes;
    const u32 left = stage + warp / P::kWarpsAcross * P::kBlocksDown * kBlockBytes;
    const u32 right = stage + kRight + warp % P::kWarpsAcross * P::kRunsAcross * 2 * kBlockBytes;
#pragma unroll
    for (int k = 0; k < P::kRowBytes / 32; ++k) {
      u32 rows[P::kBlocksDown][4];
#pragma unroll
      for (int i = 0; i < P::kBlocksDown; ++i) {
        load_matrices(piece_address<P::kRowBytes>(left + i * kBlockBytes, lane, k), rows[i]);
        prepare_fragment<Left>(rows[i]);
      }
#pragma unroll
      for (int j = 0; j < 2 * P::kRunsAcross; ++j) {
        u32 columns[4];
        load_matrices(piece_address<P::kRowBytes>(right + j * kBlockBytes, lane, k), columns);
        prepare_fragment<Right>(columns);
#pragma unroll
        for (int i = 0; i < 2 * P::kBlocksDown; ++i) {
          multiply_fragments<Left, Right, P::kTuring>(&sums[i / 2][8 * j + i % 2 * 4], rows[i / 2], columns[i % 2],
                                                      columns[i % 2 + 2]);
        }
      }
    }
  }

  // Several runs are computed before any is stored, since a store would hold up the loads of the next one.
  SMELT_DEVICE void finish() const {
    constexpr int kBlocksAtOnce = P::kBlocksDown < 2 ? 1 : 2;
    constexpr int kRunsAtOnce = 2 * kBlocksAtOnce * P::kRunsAcross;
    const int own_row = first_row + warp / P::kWarpsAcross * P::kBlocksDown * 16 + lane / 4;
    auto watch = a.watch();
    const auto row_of = [&](int i) { return own_row + i / P::kRunsAcross * 8; };
    const auto run_of = [&](int i) { return own_column / 8 + i % P::kRunsAcross * 4; };
    const auto compute = [&](int i) {
      const int half = i / P::kRunsAcross;
      Array<Sum, 8> run;
#pragma unroll
      for (int j = 0; j < 8; ++j)
        run.at[j] = sums[half / 2][i % P::kRunsAcross * 16 + SumFragment::in_row(half % 2, j)];
      return P::finish(a, batch, min(row_of(i), P::rows(a) - 1), run_of(i), run);
    };
#pragma unroll
    for (int first = 0; first < 2 * P::kBlocksDown * P::kRunsAcross; first += kRunsAtOnce) {
      decltype(compute(0)) results[kRunsAtOnce];
#pragma unroll
      for (int i = 0; i < kRunsAtOnce; ++i) results[i] = compute(first + i);
#pragma unroll
      for (int i = 0; i < kRunsAtOnce; ++i) {
        if (row_of(first + i) < P::rows(a) && 8 * run_of(i) < P::columns(a))
          P::put(a, watch, batch, row_of(first + i), run_of(i), results[i]);
      }
    }
  }

  const Args& a;
  const u32 shared = shared_base();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int own_line = threadIdx.x / kChunks;
  // Columns vary fastest, so that blocks that run together share rows of the left factor in the L2 cache.
  const u32 tile = block_in_order(a.backwards);
  const u32 tiles_across = (P::columns(a) + kTileColumns - 1) / kTileColumns;
  const u32 tiles_down = (P::rows(a) + kTileRows - 1) / kTileRows;
  const int batch = P::batches(a) == 1 ? 0 : tile / tiles_across / tiles_down;
  const int first_row = tile / tiles_across % tiles_down * kTileRows;
  const int first_column = tile % tiles_across * kTileColumns;
  const int own_column = first_column + warp % P::kWarpsAcross * P::kRunsAcross * 32 + lane % 4 * 8;
  Place<I> left_rows[kLeftCopies];
  I right_rows[kRightCopies];
  Copy left_copies[kLeftCopies], right_copies[kRightCopies];
  Sum sums[P::kBlocksDown][P::kRunsAcross * 16];
};

template <class T, class... Rest>
SMELT_DEVICE Array<T, 1 + sizeof...(Rest)> array_of(T first, Rest... rest) {
  return {{first, rest...}};
}

}  // namespace smelt
