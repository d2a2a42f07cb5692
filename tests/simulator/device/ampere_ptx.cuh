// In place of the back end's header of this name.
#pragma once

#include "elements.cuh"

namespace smelt {

inline u32 shared_base() { return 0; }

template <class T>
void read_shared(u32 from, T& x) {
  memcpy(&x, simulator::shared_at(from, sizeof x), sizeof x);
}
template <class T>
void write_shared(u32 to, const T& x) {
  memcpy(simulator::shared_at(to, sizeof x), &x, sizeof x);
}

inline void read_words(u32 from, u32 (&x)[4]) { read_shared(from, x); }
inline u32 read_word(u32 from) { return *reinterpret_cast<u32*>(simulator::shared_at(from, 4)); }
inline void write_words(u32 to, const u32 (&x)[4]) { write_shared(to, x); }
template <int kBytes>
void store_if(bool wanted, void* to, const Word<kBytes>& x) {
  if (wanted) *static_cast<Word<kBytes>*>(to) = x;
}
inline void load_matrices(u32 row, u32 (&x)[4]) { simulator::load_matrices(row, x, false); }
inline void load_matrices_transposed(u32 row, u32 (&x)[4]) { simulator::load_matrices(row, x, true); }

using simulator::commit_copies;
using simulator::copy_async;
template <bool kThroughL1 = false>
void copy_async_if(bool wanted, u32 to, const void* from, int bytes) {
  if (wanted) copy_async(to, from, bytes);
}
template <int kPending>
void await_copies() {
  simulator::await_copies(kPending);
}

inline void prefetch_to_cache(const void*) {}
inline void prefetch_to_l1(u32, const void*) {}

inline u32 half2_product(u32 a, u32 b) {
  return floats_to_half2(half_to_float(a) * half_to_float(b), half_to_float(a >> 16) * half_to_float(b >> 16));
}

inline u32 half2_sum(u32 a, u32 b) {
  return floats_to_half2(half_to_float(a) + half_to_float(b), half_to_float(a >> 16) + half_to_float(b >> 16));
}
inline u32 masked_into(u32 x, u32 mask, u32 bits) { return (x & mask) | bits; }

inline u32 round_to_tf32(u32 bits) { return (isfinite(bit_cast<float>(bits)) ? bits + 0x1000 : bits) & ~0x1FFFu; }

#define SMELT_DEFINE_WARP_MMA(Left, Right, Sum, form)                                   \
  inline void warp_mma(Left, Right, Sum* sum, const u32(&a)[4], u32 b0, u32 b1) {       \
    const u32 b[] = {b0, b1};                                                           \
    simulator::warp_mma(form, sum, a, b);                                               \
  }                                                                                     \
  inline void turing_mma(Left l, Right r, Sum* sum, const u32(&a)[4], u32 b0, u32 b1) { \
    warp_mma(l, r, sum, a, b0, b1);                                                     \
  }

SMELT_DEFINE_WARP_MMA(f16, f16, float, "m16n8k16.f32.f16.f16")
SMELT_DEFINE_WARP_MMA(bf16, bf16, float, "m16n8k16.f32.bf16.bf16")
SMELT_DEFINE_WARP_MMA(float, float, float, "m16n8k8.f32.tf32.tf32")
SMELT_DEFINE_WARP_MMA(f8e4m3fn, f8e4m3fn, float, "m16n8k32.f32.e4m3.e4m3")
SMELT_DEFINE_WARP_MMA(i8, i8, i32, "m16n8k32.s32.s8.s8")
SMELT_DEFINE_WARP_MMA(u8, i8, i32, "m16n8k32.s32.u8.s8")
SMELT_DEFINE_WARP_MMA(i8, u8, i32, "m16n8k32.s32.s8.u8")
SMELT_DEFINE_WARP_MMA(u8, u8, i32, "m16n8k32.s32.u8.u8")

inline void volta_mma(float* sum, u32 a0, u32 a1, u32 b0, u32 b1) {
  const u32 words[] = {a0, a1, b0, b1};
  simulator::quad_pair_mma(sum, words);
}

}  // namespace smelt
