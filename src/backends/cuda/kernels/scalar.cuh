#pragma once

#include "elements.cuh"

// The scalar operations of generated code that are more than one C++ operator or library call.
namespace smelt {

/// Rounds down; 0 if `b` is 0.
template <class T>
SMELT_DEVICE T floor_div(T a, T b) {
  if (b == 0) return 0;
  const T quotient = a / b;
  return quotient - (quotient * b != a && (a < 0) != (b < 0) ? 1 : 0);
}

// For operands that are not negative.
SMELT_DEVICE i32 plain_div(i32 a, i32 b) { return b == 0 ? 0 : i32(u32(a) / u32(b)); }
SMELT_DEVICE i64 plain_div(i64 a, i64 b) { return b == 0 ? 0 : i64(u64(a) / u64(b)); }
SMELT_DEVICE i64 plain_div(i64 a, i32 b) { return plain_div(a, i64(b)); }

/// One that only the launch knows, and that still takes a product in place of a division.
struct Divisor {
  SMELT_DEVICE operator int() const { return int(value); }

  i64 value;
  u64 reciprocal;  ///< (2^(63 + shift) - 1) / value
  int shift;       ///< The least for which 2^shift is not under the value.
};
SMELT_DEVICE i32 plain_div(i32 a, Divisor b) {
  return i32(__umulhi(2 * u32(a), u32(b.reciprocal >> 32) + 1) >> b.shift);
}
SMELT_DEVICE i64 plain_div(i64 a, Divisor b) { return i64(__umul64hi(2 * u64(a), b.reciprocal + 1) >> b.shift); }

template <class T>
SMELT_DEVICE T max_of(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
SMELT_DEVICE T min_of(T a, T b) {
  return a < b || a != a ? a : b;
}

SMELT_DEVICE i64 quotient_of(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? i64(0 - u64(a)) : a / b; }
SMELT_DEVICE u64 quotient_of(u64 a, u64 b) { return b == 0 ? 0 : a / b; }
SMELT_DEVICE i64 remainder_of(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
SMELT_DEVICE u64 remainder_of(u64 a, u64 b) { return b == 0 ? 0 : a % b; }

SMELT_DEVICE u64 power_of(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}
SMELT_DEVICE i64 power_of(i64 base, i64 exponent) {
  if (exponent >= 0) return i64(power_of(u64(base), u64(exponent)));
  return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
}

template <class T>
SMELT_DEVICE T shift_left(T a, T count) {
  return u64(count) > 63 ? 0 : T(u64(a) << count);
}
template <class T>
SMELT_DEVICE T shift_right(T a, T count) {
  return u64(count) > 63 ? a >> 63 >> 1 : a >> count;
}

template <class T>
SMELT_DEVICE T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}

// Quick forms, whose error is at or under that of rounding to FP16.
constexpr float kLog2e = 1.4426950408889634f;
SMELT_DEVICE float quick_exp(float x) { return quick_exp2(x * kLog2e); }
SMELT_DEVICE float quick_sigmoid(float x) { return quick_reciprocal(1.0f + quick_exp2(x * -kLog2e)); }

SMELT_DEVICE float quick_silu(float x) {
  const float half = 0.5f * x;
  return half * quick_tanh(half) + half;
}

/// Of `scale` * `x`. A constant scale joins the coefficients.
SMELT_DEVICE float quick_erf(float x, float scale = 1) {
  // A minimax fit of atanh(erf(x)), within 4e-5. Past 4 the polynomial would turn back.
  const float second = scale * scale, square = fminf(x * x, 16.0f / second);
  const float c1 = 1.12814338f * scale, c3 = 0.104081186f * scale * second,
              c5 = 0.00178647453f * scale * second * second;
  return quick_tanh(x * (c1 + square * (c3 - square * c5)));
}

/// Of `x` * `factor`. Its error is under 1e-4 of that, a fifth of what rounding it to FP16 may lose.
SMELT_DEVICE float quick_gelu(float x, float factor = 1) {
  // A minimax fit of atanh(erf(x / sqrt(2))) that never turns back.
  const float half = x * (0.5f * factor), size = fabsf(half);
  return fmaf(half, quick_tanh(half * (1.59231690f + size * (0.01939188f + size * 0.26724346f))), half);
}

/// How most kernels start. If each released the next before its own wait, many would start ahead of their time, and
/// their blocks would crowd on the first multiprocessors to come free.
SMELT_DEVICE void take_turn() {
  wait_for_earlier_kernels();
  release_next_kernel();
}

/// A kernel that walks against its producer starts with what the L2 cache still holds.
SMELT_DEVICE u32 block_in_order(bool backwards) { return backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x; }

/// Notes a failed check where the host will find it.
SMELT_DEVICE void report_fault(u32* fault, u32 code) { *static_cast<volatile u32*>(fault) = code; }

template <class T>
SMELT_DEVICE T exchange_lanes(T value, int mask) {
  return T(__shfl_xor_sync(0xFFFFFFFFu, value, mask));
}

/// Folds each of `values` over a team of `kTeam` threads that stand `kStride` apart, and gives every member the
/// result. All `kBlock` threads of the block must call it. The sizes are powers of two.
template <int kTeam, int kStride, int kBlock, class T, int kCount, class Combine>
SMELT_DEVICE void fold_team(Array<T, kCount>& values, Combine combine) {
  constexpr int kSpan = kTeam * kStride;
#pragma unroll
  for (int mask = kStride; mask < kSpan && mask < 32; mask *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = combine(values.at[i], exchange_lanes(values.at[i], mask));
  }
  if constexpr (kSpan > 32) {
    static_assert(kStride <= 32, "each warp holds a member of each team of its span");
    __shared__ T partial[kBlock / 32][kCount][kStride];
    const int warp = threadIdx.x / 32;
    const int column = threadIdx.x % kStride;
    const int first_warp = warp / (kSpan / 32) * (kSpan / 32);
    if (threadIdx.x % 32 < kStride) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) partial[warp][i][column] = values.at[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values.at[i] = partial[first_warp][i][column];
#pragma unroll 8
      for (int w = 1; w < kSpan / 32; ++w) values.at[i] = combine(values.at[i], partial[first_warp + w][i][column]);
    }
    __syncthreads();
  }
}

/// No kernel writes the newer arguments, so they may be read before the wait.
template <class Args>
SMELT_DEVICE Args newest(Args given) {
  if (given.newer != nullptr) given = *given.newer;
  return given;
}

/// Two running maxima of 16-bit floats in one word.
template <class T>
struct PairedMax {
  static SMELT_DEVICE u32 larger(f16, u32 a, u32 b) { return max_of_half2(a, b); }
  static SMELT_DEVICE u32 larger(bf16, u32 a, u32 b) { return max_of_bfloat2(a, b); }

  SMELT_DEVICE void add(bool has_low, u16 low, bool has_high, u16 high) {
    if (has_low != has_high) low = has_low ? low : u16(both), high = has_high ? high : u16(both >> 16);
    const u32 next = larger(T{}, both, low | u32(high) << 16);
    both = has_low | has_high ? next : both;
  }
  SMELT_DEVICE float at(int place) const { return widen(T{u16(both >> 16 * place)}); }

  u32 both = pack_pair(T{}, -float_infinity(), -float_infinity());
};

}  // namespace smelt
