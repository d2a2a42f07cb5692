// CUDA's keywords and built-in functions, for the CPU's compiler.
#pragma once

#include <math.h>
#include <string.h>

#include "machine.hpp"

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks that use it run one at a time.
#define __shared__ static
#define threadIdx simulator::place.thread
#define blockIdx simulator::place.block
#define blockDim simulator::place.threads
#define gridDim simulator::place.blocks

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <class A, class B>
constexpr auto min(A a, B b) {
  return decltype(a + b)(a) < decltype(a + b)(b) ? a + B() : b + A();
}
template <class A, class B>
constexpr auto max(A a, B b) {
  return decltype(a + b)(a) > decltype(a + b)(b) ? a + B() : b + A();
}
template <class T>
T __ldg(const T* from) {
  return *from;
}
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float2int_rn(float x) { return x != x ? 0 : int(fmin(fmax(rint(x), -0x1p31), 0x1p31 - 1)); }
inline float __fsub_rn(float a, float b) { return a - b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t{a} * b >> 64; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }

inline void __syncthreads() { simulator::sync_block(false); }
inline int __syncthreads_or(int vote) { return simulator::sync_block(vote != 0); }
inline void __syncwarp() { simulator::sync_warp(); }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  T all[32];
  simulator::share_in_warp(&value, sizeof value, all);
  return all[lane % 32];
}
template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int mask) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 ^ mask);
}
template <class T>
T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 - (threadIdx.x % 32 < distance ? 0 : distance));
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  bool all[32];
  simulator::share_in_warp(&vote, sizeof vote, all);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= unsigned(all[lane]) << lane;
  return votes;
}
inline bool __any_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }

// Threads take turns, so every access is atomic.
template <class T, class U>
T atomicAdd(T* to, U value) {
  return (*to += value) - value;
}
inline unsigned atomicInc(unsigned* to, unsigned last) {
  const unsigned old = *to;
  *to = old >= last ? 0 : old + 1;
  return old;
}
inline uint4 __ldcg(const uint4* from) { return *from; }
template <class T>
T atomicMax(T* to, T value) {
  const T old = *to;
  *to = max(old, value);
  return old;
}
template <class T>
T atomicCAS(T* to, T expected, T value) {
  const T old = *to;
  if (old == expected) *to = value;
  return old;
}

template <class Args>
constexpr unsigned argument_bytes(void (*)(Args)) {
  return sizeof(Args);
}
template <class Args>
void call_with(void (*kernel)(Args), const void* bytes) {
  Args args;
  memcpy(&args, bytes, sizeof args);
  kernel(args);
}
