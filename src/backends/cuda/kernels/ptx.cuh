#pragma once

// The inline PTX that every family uses. Only files whose names end so hold any.
namespace smelt {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

#define SMELT_DEVICE __device__ __forceinline__

// Lets a kernel take its arguments' address without copying them. It came with Volta and CUDA 11.7.
#if __CUDA_ARCH__ >= 700 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1107
#define SMELT_IN_PLACE __grid_constant__
#else
#define SMELT_IN_PLACE
#endif

/// Lets the next kernel start, up to its own wait.
SMELT_DEVICE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Must come before a kernel touches any memory but weights.
SMELT_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The pointer, such that not even a read-only load through it moves ahead of the wait before this call.
template <class T>
SMELT_DEVICE T* after_wait(T* pointer) {
  asm volatile("" : "+l"(pointer)::"memory");
  return pointer;
}

/// The pointer, such that the compiler does not work out what is added to it from its parts again.
template <class T>
SMELT_DEVICE T* as_is(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

/// Likewise, so that a loop's tests of it do not each keep a register.
SMELT_DEVICE u32 as_is(u32 bits) {
  asm volatile("" : "+r"(bits));
  return bits;
}

/// The block's dynamic shared memory, aligned as the widest swizzle needs.
SMELT_DEVICE u8* shared_memory() {
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return dynamic_shared;
}

/// Reads words that another block may be writing.
SMELT_DEVICE void poll(const void* from, u32 (&x)[1]) { x[0] = *static_cast<const volatile u32*>(from); }
SMELT_DEVICE void poll(const void* from, u32 (&x)[4]) {
  asm volatile("ld.volatile.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "l"(from)
               : "memory");
}

SMELT_DEVICE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

SMELT_DEVICE u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

SMELT_DEVICE u32 floats_to_half2(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#else
  return float_to_half(low) | u32(float_to_half(high)) << 16;
#endif
}

SMELT_DEVICE u32 floats_to_bfloat2(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#else
  const auto round = [](float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7FFFu : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

/// Four bytes, the first lowest, each rounded to nearest even and saturated. NaN gives 0.
template <bool kSigned>
SMELT_DEVICE u32 floats_to_bytes(float a, float b, float c, float d) {
  const int x[] = {__float2int_rn(a), __float2int_rn(b), __float2int_rn(c), __float2int_rn(d)};
  u32 bits = 0;
#if __CUDA_ARCH__ >= 720
#pragma unroll
  for (int i = 2; i >= 0; i -= 2) {
    if constexpr (kSigned) asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(bits) : "r"(x[i + 1]), "r"(x[i]));
    if constexpr (!kSigned) asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(bits) : "r"(x[i + 1]), "r"(x[i]));
  }
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) bits |= u32(u8(min(max(x[i], kSigned ? -128 : 0), kSigned ? 127 : 255))) << 8 * i;
#endif
  return bits;
}

#if __CUDA_ARCH__ >= 890
/// Saturates.
SMELT_DEVICE u16 floats_to_e4m3_pair(float low, float high) {
  u16 bits;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
  return bits;
}

SMELT_DEVICE float e4m3_to_float(u8 bits) {
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(bits)));
  return half_to_float(u16(halves));
}
#endif

/// NaN wins.
SMELT_DEVICE float max_of(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
  return a > b || a != a ? a : b;
#endif
}

// From Ampere on.
SMELT_DEVICE u32 max_of_half2(u32 a, u32 b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
SMELT_DEVICE u32 abs_of_half2(u32 a) {
  asm("abs.f16x2 %0, %0;" : "+r"(a));
  return a;
}
SMELT_DEVICE u32 abs_of_bfloat2(u32 a) {
  asm("abs.bf16x2 %0, %0;" : "+r"(a));
  return a;
}
SMELT_DEVICE u32 max_of_bfloat2(u32 a, u32 b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

SMELT_DEVICE float min_of(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
  return a < b || a != a ? a : b;
#endif
}

SMELT_DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

SMELT_DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Good to 11 bits, as FP16 is.
SMELT_DEVICE float quick_tanh(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

}  // namespace smelt
