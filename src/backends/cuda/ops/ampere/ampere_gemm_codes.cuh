#pragma once

#include "ampere_gemm_scheduler.cuh"
#include "packed_codes.cuh"

namespace smelt {

/// The right factor of a stage where the weights are packed: a line of codes for each column, and then the record of
/// scales and zero points for each 16 columns. A record serves several steps, each of which has its own copy.
template <class P, class Args>
struct PackedStage {
  using T = AmpereTile<P, Args>;
  using Element = typename P::Right;
  using Scale = typename P::Scale;
  static constexpr int kThreads = AmpereTile<P, Args>::kThreads;
  static constexpr int kSliceBytes = 32 / sizeof(Element) * P::kBits / 8;
  static constexpr int kLineBytes = P::kRowBytes / 32 * kSliceBytes;
  static constexpr int kCodeBytes = T::kColumns * kLineBytes;
  static constexpr int kBlockBytes = 128 / P::kStepScales;

  static SMELT_DEVICE void fetch(const Args& a, const T& tile, int step, int stage, bool wanted) {
    const u32 start = tile.stage_address(stage) + T::kRight;
#pragma unroll
    for (int first = 0; first < kCodeBytes; first += 16 * kThreads) {
      const int place = first + 16 * threadIdx.x, offset = step * kLineBytes + place % kLineBytes;
      const int column = min(tile.first_column + T::interleaved_column(place / kLineBytes), P::kStoredColumns - 1);
      // Past the depth, any code meets zeros.
      copy_async_if(wanted && place < kCodeBytes, start + swizzled<kLineBytes>(place),
                    codes_at<P>(a, column, min(offset, P::kPitch - 16)), 16);
    }
    constexpr int kAllRecordBytes = T::kColumns / 16 * P::kRecordBytes;
#pragma unroll
    for (int first = 0; first < kAllRecordBytes; first += 16 * kThreads) {
      const int place = first + 16 * threadIdx.x;
      const int column = min(tile.first_column + place / P::kRecordBytes * 16, P::kStoredColumns - 1);
      copy_async_if(wanted && place < kAllRecordBytes, start + kCodeBytes + place,
                    record_at<P>(a, column, step * kLineBytes) + place % P::kRecordBytes, 16);
    }
  }

  /// A lane's two words of one line for one slice. `scaling` is the line's, and is read anew where a block may start.
  static SMELT_DEVICE void load(const T& tile, int step, int stage, int slice, int line, float (&scaling)[2],
                                u32* words) {
    const u8* const start = shared_memory() + stage * P::kStageBytes + T::kRight;
    if (slice * kSliceBytes % kBlockBytes == 0) {
      const int column = T::interleaved_column(line);
      const u8* const record = start + kCodeBytes + column / 16 * P::kRecordBytes;
      const int entry = column % 16 * P::kStepScales + u32(step * kLineBytes + slice * kSliceBytes) % 128 / kBlockBytes;
      u32 zero = 1 << (P::kBits - 1);
      if constexpr (P::kHasZeroPoints) zero = record[16 * P::kStepScales * sizeof(Scale) + entry];
      scaling[0] = widen(reinterpret_cast<const Scale*>(record)[entry]);
      scaling[1] = bit_cast<float>(kWhole | zero);
    }
    const auto codes = *reinterpret_cast<const Word<kSliceBytes>*>(
        start + swizzled<kLineBytes>(line * kLineBytes + slice * kSliceBytes));
    const auto weight = [&](u32 code) {
      return (bit_cast<float>(masked_into(code, (1 << P::kBits) - 1, kWhole)) - scaling[1]) * scaling[0];
    };
    // Each half of a slice has a quarter of its codes for each of four neighbouring lanes.
    constexpr int kOwnBits = kSliceBytes;
    const int shift = tile.lane % 4 * kOwnBits;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 own;
      if constexpr (kOwnBits == 16) {
        own = (shift < 32 ? codes.at[2 * half] : codes.at[2 * half + 1]) >> shift % 32;
      } else {
        own = codes.at[half * kOwnBits / 8] >> (half * 4 * kOwnBits % 32 + shift);
      }
      if constexpr (sizeof(Element) == 4) {
        words[half] = bit_cast<u32>(weight(own));
      } else {
        words[half] = pack_pair(Element{}, weight(own), weight(own >> P::kBits));
      }
    }
  }

 private:
  // In the low bits of 2^23, a code needs no conversion.
  static constexpr u32 kWhole = 0x4B000000;
};

}  // namespace smelt
