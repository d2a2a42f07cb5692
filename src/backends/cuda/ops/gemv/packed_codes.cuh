#pragma once

#include "ampere_ptx.cuh"

namespace smelt {

/// Where a column's codes lie from byte `offset` on, and the record of scales and zero points that serves them.
template <class P, class Args>
SMELT_DEVICE const u8* codes_at(const Args& a, u32 column, u32 offset) {
  return P::weights(a) + (i64(column) * P::kPitch + offset);
}
template <class P, class Args>
SMELT_DEVICE const u8* record_at(const Args& a, u32 column, u32 offset) {
  return P::records(a) + (i64(column / 16) * ((P::kPitch + 127) / 128) + offset / 128) * P::kRecordBytes;
}

/// A word of codes, less their zero point, as factors of type `T` in their order. Such small whole numbers are exact in
/// each of the types.
template <int kBits, class T, int kWords>
SMELT_DEVICE void unpack_codes(T, u32 codes, u32 zero, u32 (&words)[kWords], float scale = 1) {
  // In the low bits of 2^23, a code needs no conversion.
  const auto value = [&](int i) {
    return (bit_cast<float>(masked_into(codes >> kBits * i, (1 << kBits) - 1, 0x4B000000)) -
            bit_cast<float>(0x4B000000 | zero)) *
           scale;
  };
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if constexpr (sizeof(T) == 4) {
      words[i] = bit_cast<u32>(value(i));
    } else {
      words[i] = pack_pair(T{}, value(2 * i), value(2 * i + 1));
    }
  }
}

/// In FP16, two codes at a time go into the low bits of 1024, or a byte's upper code into the next bits of 64.
template <int kBits, int kWords>
SMELT_DEVICE void unpack_codes(f16, u32 codes, u32 zero, u32 (&words)[kWords]) {
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if constexpr (kBits == 4) {
      const u32 pair = masked_into(__byte_perm(codes, 0, 0x1111 * i), 0x00F0000F, 0x54006400);
      words[i] = half2_sum(pair, 0xD400E400 + zero * 0x100001);
    } else {
      words[i] = half2_sum(__byte_perm(codes, 0x64, 0x4140 + 0x0202 * i), 0xE400E400 + zero * 0x10001);
    }
  }
}

/// The same times their scale, rounded once.
template <int kBits, class T, class Scale, int kWords>
SMELT_DEVICE void unpack_weights(T, u32 codes, u32 zero, Scale scale, u32 (&words)[kWords]) {
  unpack_codes<kBits>(T{}, codes, zero, words, widen(scale));
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if constexpr (sizeof(T) == 4) words[i] = round_to_tf32(words[i]);
  }
}

template <int kBits, int kWords>
SMELT_DEVICE void unpack_weights(f16, u32 codes, u32 zero, f16 scale, u32 (&words)[kWords]) {
  unpack_codes<kBits>(f16{}, codes, zero, words);
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = half2_product(words[i], scale.bits * 0x10001u);
}

}  // namespace smelt
