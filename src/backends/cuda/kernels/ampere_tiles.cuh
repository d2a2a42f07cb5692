#pragma once

#include "ampere_ptx.cuh"
#include "scalar.cuh"

// Tiles in shared memory, swizzled as Hopper's TMA does it: rows of 32, 64 or 128 bytes.
namespace smelt {

/// Where a lane's sums lie among a warp's 16 rows, as `mma.sync` and `wgmma` leave them. Each four are two neighbours
/// in one row and the two 8 rows below, and the next four lie 8 columns on.
struct SumFragment {
  static SMELT_DEVICE int row(int lane, int sum) { return lane / 4 + sum / 2 % 2 * 8; }
  static SMELT_DEVICE int column(int lane, int sum) { return sum / 4 * 8 + lane % 4 * 2 + sum % 2; }
  /// Which of its sums is the lane's `nth` in its upper row, or in its `lower` one.
  static SMELT_DEVICE constexpr int in_row(int lower, int nth) { return nth / 2 * 4 + lower * 2 + nth % 2; }
};

/// Where the byte at `offset` of a tile's rows lies.
template <int kRowBytes>
SMELT_DEVICE u32 swizzled(u32 offset) {
  return offset ^ (offset >> 7 & (kRowBytes / 16 - 1)) << 4;
}

/// The address that this lane gives `load_matrices` for 16 rows and their 32 bytes from 32 * `piece` on.
template <int kRowBytes>
SMELT_DEVICE u32 piece_address(u32 tile, int lane, int piece) {
  return tile + (swizzled<kRowBytes>(lane % 16 * kRowBytes + lane / 16 * 16) ^ piece * 32);
}

/// 16 bytes on their way to shared memory. On Turing they wait in registers between `fetch` and `deposit`.
template <bool kTuring>
struct Transfer {
  /// Bytes past `bytes` become zeros, and `from` is not read if that is all of them.
  template <bool kThroughL1 = false>
  SMELT_DEVICE void fetch(u32 to, const void* from, int bytes, bool wanted = true) {
    if constexpr (!kTuring) {
      copy_async_if<kThroughL1>(wanted, to, from, bytes);
    } else if (!wanted) {
      word = {};
    } else if (bytes == 16) {
      word = *static_cast<const Word<16>*>(from);
    } else {
      u64 low = 0, high = 0;
#pragma unroll 1
      for (int i = bytes - 1; i >= 0; --i)
        high = high << 8 | low >> 56, low = low << 8 | static_cast<const u8*>(from)[i];
      word = {{u32(low), u32(low >> 32), u32(high), u32(high >> 32)}};
    }
  }
  SMELT_DEVICE void deposit(u32 to) const {
    if constexpr (kTuring) write_words(to, word.at);
  }

  static SMELT_DEVICE void commit() {
    if constexpr (!kTuring) commit_copies();
  }
  /// Waits, with the whole block, for all but the last `kPending` commits.
  template <int kPending>
  static SMELT_DEVICE void await() {
    if constexpr (!kTuring) await_copies<kPending>();
    __syncthreads();
  }

  Word<16> word;
};

/// Makes words of a factor fit for `multiply_fragments`.
template <class T, int kCount>
SMELT_DEVICE void prepare_fragment(u32 (&words)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (sizeof(T) == 4) words[i] = round_to_tf32(words[i]);
  }
}

/// sum[16 x 8] += a[16 x 32 bytes] * b[8 x 32 bytes]^T
template <class Left, class Right, bool kTuring, class Sum>
SMELT_DEVICE void multiply_fragments(Sum* sum, const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (kTuring) {
    turing_mma(Left{}, Right{}, sum, a, b0, b1);
  } else if constexpr (sizeof(Left) == 1 && Sum(0.5) != 0) {
    // Ada's tensor cores keep too few bits of a sum of FP8 products to carry a long one.
    Sum part[4] = {};
    warp_mma(Left{}, Right{}, part, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] += part[i];
  } else {
    warp_mma(Left{}, Right{}, sum, a, b0, b1);
  }
}

}  // namespace smelt
