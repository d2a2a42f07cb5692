// In place of the back end's header of this name.
#pragma once

#include "builtins.cuh"

namespace smelt {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

#define SMELT_DEVICE inline
#define SMELT_IN_PLACE

inline void release_next_kernel() {}
inline void wait_for_earlier_kernels() {}
template <class T>
T* after_wait(T* pointer) {
  return pointer;
}
template <class T>
T as_is(T value) {
  return value;
}

inline u8* shared_memory() { return simulator::shared_at(0, 0); }

template <int kCount>
void poll(const void* from, u32 (&x)[kCount]) {
  simulator::spin();
  memcpy(x, from, sizeof x);
  if (x[0] != ~0u) simulator::note_progress();
}

using simulator::e4m3_to_float;
using simulator::float_to_half;
using simulator::half_to_float;

inline u32 floats_to_half2(float low, float high) { return float_to_half(low) | u32(float_to_half(high)) << 16; }

inline u32 floats_to_bfloat2(float low, float high) {
  const auto round = [](float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7FFFu : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

template <bool kSigned>
u32 floats_to_bytes(float a, float b, float c, float d) {
  const auto byte = [](float x) {
    return u32(u8(min(max(__float2int_rn(x), kSigned ? -128 : 0), kSigned ? 127 : 255)));
  };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}

inline u16 floats_to_e4m3_pair(float low, float high) {
  const auto code = [](float x) {
    if (x != x) return 0x7F;
    const float size = fminf(fabsf(x), 448);
    const int exponent = max(ilogbf(size), -6);
    return (signbit(x) ? 0x80 : 0) | (((exponent + 6) << 3) + int(rintf(ldexpf(size, 3 - exponent))));
  };
  return code(low) | code(high) << 8;
}

inline float max_of(float a, float b) { return a > b || a != a ? a : b; }
inline u32 max_of_half2(u32 a, u32 b) {
  return floats_to_half2(max_of(half_to_float(u16(a)), half_to_float(u16(b))),
                         max_of(half_to_float(u16(a >> 16)), half_to_float(u16(b >> 16))));
}
inline u32 abs_of_half2(u32 a) { return a & 0x7FFF7FFF; }
inline u32 abs_of_bfloat2(u32 a) { return a & 0x7FFF7FFF; }
inline u32 max_of_bfloat2(u32 a, u32 b) {
  const auto larger = [](u32 x, u32 y) {
    return max_of(__builtin_bit_cast(float, x << 16), __builtin_bit_cast(float, y << 16));
  };
  return floats_to_bfloat2(larger(a, b), larger(a >> 16, b >> 16));
}
inline float min_of(float a, float b) { return a < b || a != a ? a : b; }

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
inline float quick_exp2(float x) { return flushed(exp2f(x)); }
inline float quick_reciprocal(float x) { return flushed(1 / flushed(x)); }
inline float quick_tanh(float x) { return tanhf(x); }

}  // namespace smelt
