#pragma once

#include "ampere_gemm_codes.cuh"

namespace smelt {

/// Where a row of the left factor starts, or what a step adds to that: an offset in elements, and a pixel.
template <class I>
struct Place {
  I offset;
  int z, y, x;
};

/// A thread's share in filling the stages. Each run of 32 columns is interleaved on its way to shared memory, so that a
/// thread ends up with 8 neighbours in each of its rows, and stores them as one vector.
template <class P, class I, class Args>
struct AmpereGemmLoader {
  using T = AmpereTile<P, Args>;
  using Left = typename P::Left;
  static constexpr int kChunks = P::kRowBytes / 16, kChunkElements = 16 / sizeof(Left);
  static constexpr int kRowsAtOnce = T::kThreads / kChunks;
  static constexpr int kLeftCopies = P::kLeftIsOnChip ? 1 : (T::kLeftLines + kRowsAtOnce - 1) / kRowsAtOnce;
  static constexpr int kRightCopies = P::kIsPacked ? 1 : (T::kColumns + kRowsAtOnce - 1) / kRowsAtOnce;

  static constexpr int kTapLines = P::kTapsDeep + P::kTapsDown + P::kTapsAcross;
  static constexpr bool kHasMasks = !P::kLeftIsMatrix && kTapLines <= 32;

  // A bit for each row of the filter, then one for each column and each plane, that lies inside the image.
  SMELT_DEVICE u32 mask_of(const Place<I>& start) const {
    u32 mask = 0;
#pragma unroll
    for (int y = 0; y < P::kTapsDown; ++y) mask |= u32(P::inside(a, 0, start.y + y * P::kDilationDown, 0)) << y;
#pragma unroll
    for (int x = 0; x < P::kTapsAcross; ++x)
      mask |= u32(P::inside(a, 0, 0, start.x + x * P::kDilationAcross)) << (P::kTapsDown + x);
#pragma unroll
    for (int z = 0; z < P::kTapsDeep; ++z)
      mask |= u32(P::inside(a, start.z + z * P::kDilationDeep, 0, 0)) << (P::kTapsDown + P::kTapsAcross + z);
    return mask;
  }

  SMELT_DEVICE bool is_inside(int i, const Place<I>& tap) const {
    if constexpr (P::kShifts > 1) return (copies_inside(tap) >> i & 1) != 0;
    const Place<I>& start = left_rows[i];
    if constexpr (!kHasMasks) return has_row(i) & P::inside(a, start.z + tap.z, start.y + tap.y, start.x + tap.x);
    const u32 needed = 1u << u32(tap.y) / P::kDilationDown | 1u << (P::kTapsDown + u32(tap.x) / P::kDilationAcross) |
                       1u << (P::kTapsDown + P::kTapsAcross + u32(tap.z) / P::kDilationDeep);
    return (needed & ~taps_inside[i]) == 0;
  }

  // A halo's pixels lie at even distances. Each row and plane of the filter gets a bit for each copy that it finds
  // inside the image, which the last line never is.
  SMELT_DEVICE void locate_halo() {
    const int first_row = tile.first_row + own_line - P::kPadAcross;
    left_rows[0].offset = P::locate_row(a, tile.batch, 0).offset + first_row * P::row_stride(a);
#pragma unroll
    for (int i = 0; i < kLeftCopies; ++i) {
      const int row = first_row + i * kRowsAtOnce;
      const bool exists = u32(row) < u32(P::rows(a)) && own_line + i * kRowsAtOnce < T::kLeftLines - 1;
      const Place<I> start = P::locate_row(a, tile.batch, exists ? row : 0);
#pragma unroll
      for (int y = 0; y < P::kTapsDown; ++y)
        copies_of_row[y] |= u32(exists && P::inside(a, 0, start.y + y * P::kDilationDown, 0)) << i;
#pragma unroll
      for (int z = 0; z < P::kTapsDeep; ++z)
        copies_of_plane[z] |= u32(P::inside(a, start.z + z * P::kDilationDeep, 0, 0)) << i;
    }
  }

  SMELT_DEVICE u32 copies_inside(const Place<I>& tap) const {
    // A choice among them would become an index, and put the whole loader in memory.
    u32 outside = 0;
#pragma unroll
    for (int y = 0; y < P::kTapsDown; ++y) outside |= as_is(~copies_of_row[y]) & -u32(tap.y == y * P::kDilationDown);
#pragma unroll
    for (int z = 0; z < P::kTapsDeep && P::kTapsDeep > 1; ++z)
      outside |= as_is(~copies_of_plane[z]) & -u32(tap.z == z * P::kDilationDeep);
    return as_is(~outside);
  }

  // Rows and columns past the edge become zeros. If they repeated the last one, the L2 cache would serve them in turn.
  SMELT_DEVICE bool has_row(int i) const {
    return P::kWholeRows || i * kRowsAtOnce < int(as_is(u32(P::rows(a) - tile.first_row - own_line)));
  }
  // The interleaving moves bits about, so it can be done on each term, and the second's is a constant.
  SMELT_DEVICE bool has_column(int i) const {
    return P::kWholeColumns || T::interleaved_column(i * kRowsAtOnce) < int(as_is(u32(P::columns(a) - own_column)));
  }
  SMELT_DEVICE I column_offset(int i) const { return P::locate_column(a, 0, T::interleaved_column(i * kRowsAtOnce)); }

  SMELT_DEVICE void locate_rows() {
    if constexpr (P::kShifts > 1) {
      locate_halo();
    } else {
#pragma unroll
      for (int i = 0; i < kLeftCopies; ++i) {
        left_rows[i] = P::locate_row(a, tile.batch, has_row(i) ? tile.first_row + own_line + i * kRowsAtOnce : 0);
        if constexpr (kHasMasks) taps_inside[i] = has_row(i) ? mask_of(left_rows[i]) : 0;
      }
    }
    if constexpr (!P::kIsPacked) right_start = P::locate_column(a, tile.batch, has_column(0) ? own_column : 0);
  }

  /// The first blocks of each column bring its weights into the L2 cache, further ahead than the stages reach.
  SMELT_DEVICE void prefetch_weights() const {
    if (tile.first_row > 0) return;
    constexpr int kStepBytes = P::kShifts * P::kRowBytes;
    const u8* const start = reinterpret_cast<const u8*>(P::right(a) + right_start) + tile.first_step * kStepBytes;
#pragma unroll 1
    for (int at = threadIdx.x % kChunks * 128; at < min(tile.steps * kStepBytes, P::prefetched_bytes(a));
         at += kChunks * 128) {
      for_each_chunk<T::kColumns>(0, [&](int i, u32, bool exists) {
        if (exists && has_column(i)) prefetch_to_cache(start + column_offset(i) * I(sizeof(Left)) + at);
      });
    }
  }

  // Calls visit(i, address, exists) for each of this thread's chunks among `kRows` rows. A branch would keep the copies
  // from lying between the products.
  template <int kRows, class Visit>
  SMELT_DEVICE void for_each_chunk(u32 start, Visit visit) const {
    // So that the rest of each address stays a constant, which its instruction holds.
    const u32 own = as_is(start + swizzled<P::kRowBytes>(16 * threadIdx.x));
#pragma unroll
    for (int i = 0; i * kRowsAtOnce < kRows; ++i) {
      visit(i, own + i * kRowsAtOnce * P::kRowBytes,
            (i + 1) * kRowsAtOnce <= kRows || own_line + i * kRowsAtOnce < kRows);
    }
  }

  /// One of `parts` shares of a step's copies.
  struct Share {
    int part, parts;

    SMELT_DEVICE bool has(int copy) const { return copy * parts / (kLeftCopies + P::kShifts * kRightCopies) == part; }
  };

  /// Starts a share of a step's copies, if it is `wanted`.
  SMELT_DEVICE void fetch(int step, int stage, bool wanted = true, Share share = {0, 1}) {
    fetch_left(step, stage, wanted, share);
    fetch_right(step, stage, wanted, share);
  }
  /// For a step that finds its stage unused, or with its weights there or on their way.
  SMELT_DEVICE void fetch_first(int step, bool needs_weights) {
    fetch_left(step, step, true, {0, 1});
    if (needs_weights) fetch_right(step, step);
  }

  // A copy of all or nothing takes a predicate, and any other five instructions.
  SMELT_DEVICE int bytes_of_chunk(int step, bool exists) const {
    const int elements = P::kWholeSteps ? kChunkElements : P::depth_from(a, step) - first;
    if constexpr (P::kWholeChunks) return exists & (elements > 0) ? 16 : 0;
    return exists ? min(max(elements, 0), kChunkElements) * int(sizeof(Left)) : 0;
  }

  SMELT_DEVICE void fetch_left(int step, int stage, bool wanted, Share share) {
    step += tile.first_step;
    const Place<I> tap = P::locate_step(a, step);
    // Rows at even distances share one address, with a constant offset for each.
    constexpr bool kIsLeftEven = P::kShifts > 1 || P::kLeftIsMatrix;
    const Left* const left = as_is(P::left(a) + (tap.offset + first + (kIsLeftEven ? left_rows[0].offset : 0)));
    for_each_chunk<T::kLeftLines>(tile.stage_address(stage), [&](int i, u32 to, bool exists) {
      if constexpr (P::kHasLeftHook) {
        const int row = min(tile.first_row + own_line + i * kRowsAtOnce, P::rows(a) - 1);
        left_copies[i].word = P::compute_left(a, watch, tile.batch, row, step, threadIdx.x % kChunks);
      } else if (share.has(i)) {
        const I offset = kIsLeftEven ? i * kRowsAtOnce * P::row_stride(a) : left_rows[i].offset;
        left_copies[i].fetch(to, left + offset, bytes_of_chunk(step, is_inside(i, tap)), wanted & exists);
      }
    });
  }

  SMELT_DEVICE void fetch_right(int step, int stage, bool wanted = true, Share share = {0, 1}) {
    step += tile.first_step;
    const int bytes = bytes_of_chunk(step, true);
    if constexpr (P::kIsPacked) {
      if (share.has(kLeftCopies)) PackedStage<P, Args>::fetch(a, tile, step, stage, wanted);
    } else {
      // Weights are padded with zeros to whole steps.
      if constexpr (P::kShifts > 1) step += plain_div(step, P::steps_of_tap(a)) * P::steps_of_tap(a) * (P::kShifts - 1);
      constexpr int kStepElements = kChunks * kChunkElements;
      const auto* const right = as_is(P::right(a) + (I(step) * kStepElements + first + right_start));
#pragma unroll
      for (int shift = 0; shift < P::kShifts; ++shift) {
        for_each_chunk<T::kColumns>(tile.stage_address(stage) + T::kRight + shift * T::kRightBytes,
                                    [&](int i, u32 to, bool exists) {
                                      if (!share.has(kLeftCopies + shift * kRightCopies + i)) return;
                                      right_copies[i].template fetch<P::kRightStaysInL1>(
                                          to, right + column_offset(i) + shift * P::steps_of_tap(a) * kStepElements,
                                          !has_column(i)        ? 0
                                          : P::kRightIsConstant ? 16
                                                                : bytes,
                                          wanted & exists);
                                    });
      }
    }
  }

  SMELT_DEVICE void deposit(int stage) const {
    for_each_chunk<T::kRows>(tile.stage_address(stage), [&](int i, u32 to, bool exists) {
      if (exists) left_copies[i].deposit(to);
    });
    for_each_chunk<T::kColumns>(tile.stage_address(stage) + T::kRight, [&](int i, u32 to, bool exists) {
      if (exists) right_copies[i].deposit(to);
    });
  }

  const Args& a;
  const T& tile;
  const int own_line = threadIdx.x / kChunks, first = threadIdx.x % kChunks * kChunkElements;
  const int own_column = tile.first_column + T::interleaved_column(own_line);
  Place<I> left_rows[kLeftCopies];
  u32 taps_inside[kLeftCopies];
  u32 copies_of_row[P::kTapsDown] = {}, copies_of_plane[P::kTapsDeep] = {};
  I right_start;
  Transfer<P::kTuring || P::kHasLeftHook> left_copies[kLeftCopies];
  Transfer<P::kTuring> right_copies[kRightCopies];
  decltype(P::left_watch(a)) watch = P::left_watch(a);
};

}  // namespace smelt
