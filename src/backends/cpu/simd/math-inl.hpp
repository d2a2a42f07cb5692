// Float functions that are within a few units in the last place everywhere, NaN and infinities included, as Highway's
// own are not. The polynomials are minimax fits. Highway includes this file once for each target.
#if defined(SMELT_CPU_SIMD_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SMELT_CPU_SIMD_MATH_INL
#undef SMELT_CPU_SIMD_MATH_INL
#else
#define SMELT_CPU_SIMD_MATH_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <limits>

#define SMELT_UNROLL _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<std::int32_t> kInts;
inline constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(kFloats));
inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<std::int32_t>>;

/// A function is a long chain of dependent steps, which the processor overlaps best if those of a few vectors
/// alternate.
inline constexpr int kSideBySide = 4;

inline constexpr float kLn2High = 0x1.62e4p-1F;  // Its products with exponents are exact.
inline constexpr float kLn2Low = 0x1.7f7d1cp-20F;

HWY_INLINE Floats all(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats value, float* to) { hn::StoreU(value, kFloats, to); }

/// These touch only `count` floats, which are at most a vector's. The other lanes are loaded as 0.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_INLINE Floats load_first(const float* from, std::int64_t count) {
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
}
HWY_INLINE void store_first(Floats value, float* to, std::int64_t count) {
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
}
#else
HWY_INLINE Floats load_first(const float* from, std::int64_t count) {
  if (count == kLanes) return load(from);
  std::array<float, kLanes> lanes{};
  SMELT_UNROLL for (std::int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return load(lanes.data());
}
HWY_INLINE void store_first(Floats value, float* to, std::int64_t count) {
  std::array<float, kLanes> lanes{};
  store(value, lanes.data());
  std::copy_n(lanes.data(), count, to);
}
#endif

#if HWY_TARGET == HWY_AVX2
/// Of lanes from 0 to 255. AVX2 takes as long to narrow one vector to bytes as four.
HWY_INLINE void store_bytes_of_four(Ints a, Ints b, Ints c, Ints d, void* to) {
  const __m256i dealt = _mm256_packus_epi16(_mm256_packs_epi32(a.raw, b.raw), _mm256_packs_epi32(c.raw, d.raw));
  const Ints bytes{_mm256_permutevar8x32_epi32(dealt, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
  hn::StoreU(bytes, kInts, static_cast<std::int32_t*>(to));
}
#elif HWY_TARGET == HWY_AVX3
HWY_INLINE void store_bytes_of_four(Ints a, Ints b, Ints c, Ints d, void* to) {
  const Ints dealt{_mm512_packus_epi16(_mm512_packs_epi32(a.raw, b.raw), _mm512_packs_epi32(c.raw, d.raw))};
  static constexpr std::array<std::int32_t, kLanes> kOrder{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  hn::StoreU(hn::TableLookupLanes(dealt, hn::SetTableIndices(kInts, kOrder.data())), kInts,
             static_cast<std::int32_t*>(to));
}
#endif

/// Calls `visit(sum, row, column)` for a tile of registers.
template <class Vector, int kRows, int kVectors, class Visit>
HWY_INLINE void for_each_sum(Vector (&sums)[kRows][kVectors], Visit visit) {
  SMELT_UNROLL for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * kLanes);
  }
}

/// NaN wins, here and in `greatest`.
HWY_INLINE Floats least(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::Not(hn::Eq(b, b))), b, a);
}
HWY_INLINE Floats greatest(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::Not(hn::Eq(b, b))), b, a);
}

/// Keeps a NaN in `x`.
HWY_INLINE Floats clamp(Floats x, Floats low, Floats high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(high, hn::Max(low, x));  // These instructions return their second operand if either is NaN.
#else
  const Floats raised = hn::IfThenElse(hn::Lt(x, low), low, x);
  return hn::IfThenElse(hn::Gt(raised, high), high, raised);
#endif
}

/// The coefficients start with the constant term.
template <class... Rest>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(first));
  }
}

HWY_INLINE Floats power_of_two(Ints exponent) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(kInts, 127))));
}

/// exp(x) is the result times two to the power `exponent`.
HWY_INLINE Floats exp_mantissa(Floats x, Ints& exponent) {
  const Floats rounder = all(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, all(0x1.715476p0F), rounder);
  exponent = hn::Sub(hn::BitCast(kInts, shifted), hn::BitCast(kInts, rounder));
  const Floats n = hn::Sub(shifted, rounder);
  const Floats r = hn::NegMulAdd(n, all(kLn2Low), hn::NegMulAdd(n, all(kLn2High), x));
  return polynomial(r, 1.F, 1.F, 0.49999994F, 0.166665211F, 0.041668389F, 0.008368738F, 0.00138145697F);
}

HWY_INLINE Floats exp(Floats x) {
  constexpr float kVanishes = -104.F;
  Ints exponent;
  Floats mantissa = exp_mantissa(clamp(x, all(kVanishes), all(89.F)), exponent);
  // Masked softmaxes are full of these, and some processors underflow slowly.
  mantissa = hn::IfThenZeroElse(hn::Le(x, all(kVanishes)), mantissa);
  // Two factors reach the denormals and infinity.
  const Ints half = hn::ShiftRight<1>(exponent);
  return hn::Mul(hn::Mul(mantissa, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
}

/// exp(-x) is the result times `power`, for x between -88.8 and 88. At those ends the power is infinity and 0.
HWY_INLINE Floats decay_mantissa(Floats x, Floats& power) {
  const Floats rounder = all(0x1.8p23F + 127);
  const Floats shifted = hn::NegMulAdd(x, all(0x1.715476p0F), rounder);
  power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, shifted)));
  const Floats n = hn::Sub(shifted, rounder);
  const Floats r = hn::MulAdd(n, all(kLn2Low), hn::MulAdd(n, all(kLn2High), x));
  return polynomial(r, 1.F, -0.999999702F, 0.499991447F, -0.166676402F, 0.0418983921F, -0.00829022937F);
}

/// 1 + exp(-x), which may overflow slightly early.
HWY_INLINE Floats one_plus_decay(Floats x) {
  Floats power;
  const Floats mantissa = decay_mantissa(clamp(x, all(-88.8F), all(30.F)), power);
  return hn::MulAdd(mantissa, power, all(1));
}

HWY_INLINE Floats sigmoid(Floats x) { return hn::Div(all(1), one_plus_decay(x)); }

HWY_INLINE Floats tanh(Floats x) {
  // As in `erf`.
  const Floats bounded = clamp(x, all(-9.5F), all(9.5F));
  const Floats square = hn::Mul(bounded, bounded);
  const Floats above = polynomial(square, 1.F, 0.133839801F, 0.00349899591F, 2.06612604e-05F, 1.34198199e-08F);
  const Floats below = polynomial(square, 1.F, 0.46717301F, 0.0258902051F, 0.000329103816F, 7.80472817e-07F);
  return clamp(hn::Div(hn::Mul(above, bounded), below), all(-1), all(1));
}

HWY_INLINE Floats erf(Floats x) {
  // At 4 the quotient has passed 1, so the last clamp makes the tails exact.
  const Floats bounded = clamp(x, all(-4.2F), all(4.2F));
  const Floats square = hn::Mul(bounded, bounded);
  const Floats above =
      polynomial(square, 1.12837911F, 0.190408841F, 0.0527490042F, 0.00376571016F, 0.000284883281F, 2.05004835e-06F);
  const Floats below =
      polynomial(square, 1.F, 0.502078176F, 0.11411006F, 0.0149694039F, 0.0011625553F, 3.80913407e-05F);
  return clamp(hn::Div(hn::Mul(above, bounded), below), all(-1), all(1));
}

HWY_INLINE Floats log(Floats x) {
  using Limits = std::numeric_limits<float>;
  const auto is_tiny = hn::Lt(x, all(Limits::min()));
  const Ints bits = hn::BitCast(kInts, hn::IfThenElse(is_tiny, hn::Mul(x, all(0x1p24F)), x));
  // The mantissa lies between the square roots of a half and of two.
  const Ints exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(kInts, 0x3F3504F3)));
  const Floats mantissa = hn::BitCast(kFloats, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const Floats n = hn::Sub(hn::ConvertTo(kFloats, exponent), hn::IfThenElseZero(is_tiny, all(24)));
  const Floats s = hn::Div(hn::Sub(mantissa, all(1)), hn::Add(mantissa, all(1)));
  const Floats series = hn::Mul(s, polynomial(hn::Mul(s, s), 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9));
  Floats result = hn::MulAdd(n, all(kLn2High), hn::MulAdd(n, all(kLn2Low), series));
  result = hn::IfThenElse(hn::Lt(x, all(Limits::infinity())), result, x);
  result = hn::IfThenElse(hn::Eq(x, all(0)), all(-Limits::infinity()), result);
  return hn::IfThenElse(hn::Lt(x, all(0)), all(Limits::quiet_NaN()), result);
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
