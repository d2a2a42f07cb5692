#pragma once

#include "ptx.cuh"

// Element types, and their way between memory and registers.
namespace smelt {

struct f16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

/// A float of 8 bits or fewer. The codes are those of the largest finite value, of overflow and of NaN.
template <int kMantissa, int kBias, u32 kSign, u32 kLargest, u32 kOverflow, u32 kNan>
struct TinyFloat {
  u8 bits;
};
using f8e4m3fn = TinyFloat<3, 7, 0x80, 0x7E, 0x7F, 0x7F>;
using f8e4m3fnuz = TinyFloat<3, 8, 0x80, 0x7F, 0x80, 0x80>;
using f8e5m2 = TinyFloat<2, 15, 0x80, 0x7B, 0x7C, 0x7E>;
using f8e5m2fnuz = TinyFloat<2, 16, 0x80, 0x7F, 0x80, 0x80>;
using f4e2m1 = TinyFloat<1, 1, 0x8, 0x7, 0x7, 0x0>;

struct f8e8m0 {
  u8 bits;
};

template <int kBits, bool kSigned>
struct TinyInteger {
  u8 bits;
};
using i4 = TinyInteger<4, true>;
using u4 = TinyInteger<4, false>;
using i2 = TinyInteger<2, true>;
using u2 = TinyInteger<2, false>;

struct boolean {
  u8 bits;
};

template <class To, class From>
SMELT_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

SMELT_DEVICE float float_nan() { return bit_cast<float>(0x7FC00000u); }
SMELT_DEVICE float float_infinity() { return bit_cast<float>(0x7F800000u); }

// widen() gives an element in its register type: bool, i64, u64, float or double.
template <class T>
SMELT_DEVICE i64 widen(T value) {
  return value;
}
SMELT_DEVICE u64 widen(u64 value) { return value; }
SMELT_DEVICE float widen(float value) { return value; }
SMELT_DEVICE double widen(double value) { return value; }
SMELT_DEVICE bool widen(boolean value) { return value.bits != 0; }
SMELT_DEVICE float widen(f16 value) { return half_to_float(value.bits); }
SMELT_DEVICE float widen(bf16 value) { return bit_cast<float>(u32(value.bits) << 16); }
SMELT_DEVICE float widen(f8e8m0 value) { return value.bits == 0xFF ? float_nan() : ldexpf(1.0f, value.bits - 127); }

template <int kBits, bool kSigned>
SMELT_DEVICE i64 widen(TinyInteger<kBits, kSigned> value) {
  const int low = value.bits & ((1 << kBits) - 1);
  return kSigned && low >> (kBits - 1) ? low - (1 << kBits) : low;
}

template <int kMantissa, int kBias, u32 kSign, u32 kLargest, u32 kOverflow, u32 kNan>
SMELT_DEVICE float widen(TinyFloat<kMantissa, kBias, kSign, kLargest, kOverflow, kNan> value) {
  if (kNan == kSign && value.bits == kNan) return float_nan();
  const u32 magnitude = value.bits & (kSign - 1);
  const int exponent = magnitude >> kMantissa;
  const u32 mantissa = (magnitude & ((1 << kMantissa) - 1)) | (exponent > 0 ? 1 << kMantissa : 0);
  float result = ldexpf(float(mantissa), (exponent > 0 ? exponent : 1) - kBias - kMantissa);
  if (magnitude > kLargest) result = magnitude == kOverflow && kOverflow != kNan ? float_infinity() : float_nan();
  return value.bits & kSign ? -result : result;
}

#if __CUDA_ARCH__ >= 890
SMELT_DEVICE float widen(f8e4m3fn value) { return e4m3_to_float(value.bits); }
#endif

template <class T>
SMELT_DEVICE i64 to_integer(T value) {
  return i64(value);
}
SMELT_DEVICE i64 to_integer(double value) {
  if (value != value) return 0;
  return value >= 0x1p63 ? 0x7FFFFFFFFFFFFFFFll : value <= -0x1p63 ? i64(1ull << 63) : i64(value);
}
SMELT_DEVICE i64 to_integer(float value) { return to_integer(double(value)); }

template <class T>
SMELT_DEVICE u64 to_unsigned(T value) {
  return u64(value);
}
SMELT_DEVICE u64 to_unsigned(double value) {
  return value >= 0x1p64 ? ~0ull : value > 0 ? u64(value) : u64(to_integer(value));
}
SMELT_DEVICE u64 to_unsigned(float value) { return to_unsigned(double(value)); }

/// A float from which rounding to 16 bits or fewer gives what rounding `value` directly would.
template <class T>
SMELT_DEVICE float before_rounding(T value) {
  const double exact = double(value);
  const float near = float(exact);
  if (double(near) == exact || exact != exact) return near;
  return bit_cast<float>((bit_cast<u32>(near) - (fabs(double(near)) > fabs(exact) ? 1 : 0)) | 1);
}
SMELT_DEVICE float before_rounding(float value) { return value; }

/// A Relu that is still to be done. It costs nothing where its one use is to be narrowed.
struct Rectified {
  float value;

  SMELT_DEVICE operator float() const { return max_of(value, 0.0f); }
};
SMELT_DEVICE float before_rounding(Rectified x) { return x; }

// assign() converts a register of any type to an element.
template <class T, class R>
SMELT_DEVICE void assign(T& to, R value) {
  to = T(to_integer(value));
}
template <class R>
SMELT_DEVICE void assign(u64& to, R value) {
  to = to_unsigned(value);
}
template <class R>
SMELT_DEVICE void assign(float& to, R value) {
  to = float(value);
}
template <class R>
SMELT_DEVICE void assign(double& to, R value) {
  to = double(value);
}
template <class R>
SMELT_DEVICE void assign(boolean& to, R value) {
  to.bits = value != R(0);
}
template <class R>
SMELT_DEVICE void assign(f16& to, R value) {
  to.bits = float_to_half(before_rounding(value));
}
template <class R>
SMELT_DEVICE void assign(bf16& to, R value) {
  to.bits = u16(floats_to_bfloat2(before_rounding(value), 0));
}
template <int kBits, bool kSigned, class R>
SMELT_DEVICE void assign(TinyInteger<kBits, kSigned>& to, R value) {
  to.bits = u8(to_integer(value) & ((1 << kBits) - 1));
}

template <class R>
SMELT_DEVICE void assign(f8e8m0& to, R value) {
  const double x = double(value);
  int exponent = 0;
  const int code = frexp(x, &exponent) >= 0.75 ? exponent + 127 : exponent + 126;
  to.bits = !(x > 0) || x == float_infinity() || code > 0xFF ? 0xFF : code < 0 ? 0 : code;
}

template <int kMantissa, int kBias, u32 kSign, u32 kLargest, u32 kOverflow, u32 kNan, class R>
SMELT_DEVICE void assign(TinyFloat<kMantissa, kBias, kSign, kLargest, kOverflow, kNan>& to, R value) {
  const float x = before_rounding(value);
  const u32 bits = bit_cast<u32>(x);
  const u32 sign = bits >> 31 ? kSign : 0;
  if (x != x) {
    to.bits = kNan == 0 ? kSign : kNan | sign;
    return;
  }
  constexpr int kLeast = 1 - kBias;
  const int own = int(bits >> 23 & 0xFF) - 127;
  const int exponent = own > kLeast ? own : kLeast;
  u32 magnitude = kOverflow;
  // A mantissa that rounds up carries into the exponent by itself.
  if (own < 128) magnitude = ((exponent - kLeast) << kMantissa) + u32(rintf(ldexpf(fabsf(x), kMantissa - exponent)));
  if (magnitude > kLargest) magnitude = kOverflow;
  to.bits = magnitude == 0 && kNan == kSign ? 0 : magnitude | sign;
}

/// A real value in units of an 8-bit type's scale. It is rounded and saturated as it becomes an element.
struct Steps {
  float value;
};

// Four 8-bit elements in one word.
SMELT_DEVICE u32 pack_quad(u8, float a, float b, float c, float d) { return floats_to_bytes<false>(a, b, c, d); }
SMELT_DEVICE u32 pack_quad(i8, float a, float b, float c, float d) { return floats_to_bytes<true>(a, b, c, d); }
SMELT_DEVICE u32 pack_quad(f8e4m3fn element, float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 890
  return floats_to_e4m3_pair(a, b) | u32(floats_to_e4m3_pair(c, d)) << 16;
#else
  const auto code = [&](float x) { return assign(element, min_of(max_of(x, -448.0f), 448.0f)), u32(element.bits); };
  return code(a) | code(b) << 8 | code(c) << 16 | code(d) << 24;
#endif
}

SMELT_DEVICE void assign(u8& to, Steps x) { to = u8(pack_quad(to, x.value, 0, 0, 0)); }
SMELT_DEVICE void assign(i8& to, Steps x) { to = i8(pack_quad(to, x.value, 0, 0, 0)); }
SMELT_DEVICE void assign(f8e4m3fn& to, Steps x) { to.bits = u8(pack_quad(to, x.value, 0, 0, 0)); }

template <class T, class R>
SMELT_DEVICE T narrow(R value) {
  T element{};
  assign(element, value);
  return element;
}

// Two 16-bit floats in one word.
SMELT_DEVICE u32 pack_pair(f16, float low, float high) { return floats_to_half2(low, high); }
SMELT_DEVICE u32 pack_pair(bf16, float low, float high) { return floats_to_bfloat2(low, high); }

template <class T>
constexpr bool kIsHalfWidth = false;
template <>
constexpr bool kIsHalfWidth<f16> = true;
template <>
constexpr bool kIsHalfWidth<bf16> = true;

/// Whether bits that are all zero stand for 0.
template <class T>
constexpr bool kHasZeroBits = true;
template <>
constexpr bool kHasZeroBits<f8e8m0> = false;

template <class R>
constexpr bool kIsSteps = false;
template <>
constexpr bool kIsSteps<Steps> = true;

template <class T, int kCount>
struct Array {
  T at[kCount];
};

template <class T, class... Rest>
SMELT_DEVICE Array<T, 1 + sizeof...(Rest)> array_of(T first, Rest... rest) {
  return {{first, rest...}};
}

/// What one instruction moves.
template <int kBytes>
struct alignas(kBytes) Word {
  u32 at[kBytes / 4];
};
template <>
struct Word<2> {
  u16 bits;
};
template <>
struct Word<1> {
  u8 bits;
};

template <int kBytes>
SMELT_DEVICE Word<kBytes> read_only(const Word<kBytes>* from) {
  if constexpr (kBytes <= 2) return {__ldg(&from->bits)};
  if constexpr (kBytes == 4) return {__ldg(from->at)};
  if constexpr (kBytes == 8) return bit_cast<Word<8>>(__ldg(reinterpret_cast<const uint2*>(from)));
  if constexpr (kBytes == 16) return bit_cast<Word<16>>(__ldg(reinterpret_cast<const uint4*>(from)));
}

// The float 2^23, whose last bits count in ones. A byte that is put there needs no conversion, which is slow.
constexpr u32 kBitsOfWholeFloat = 0x4B000000;
SMELT_DEVICE float byte_to_float(u32 byte) { return bit_cast<float>(byte + kBitsOfWholeFloat) - 0x1p23f; }

template <class T>
constexpr bool kIsByte = false;
template <>
constexpr bool kIsByte<u8> = true;

template <class T, int kBytes>
SMELT_DEVICE auto unpack(const Word<kBytes>& word) {
  constexpr int kCount = kBytes / sizeof(T);
  Array<decltype(widen(T{})), kCount> values;
  if constexpr (kIsHalfWidth<T> && kCount > 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = widen(T{u16(word.at[i / 2] >> (i % 2 * 16))});
  } else if constexpr (kIsByte<T> && kCount >= 4) {
    // `byte_to_float` cancels the subtraction.
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values.at[i] = __byte_perm(word.at[i / 4], kBitsOfWholeFloat, 0x7440 + i % 4) - kBitsOfWholeFloat;
  } else if constexpr (sizeof(T) == 1 && kCount >= 4) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = widen(bit_cast<T>(u8(word.at[i / 4] >> (i % 4 * 8))));
  } else {
    const auto elements = bit_cast<Array<T, kCount>>(word);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = widen(elements.at[i]);
  }
  return values;
}

template <class T, class R, class... Rest>
SMELT_DEVICE auto pack(R first, Rest... rest) {
  constexpr int kCount = 1 + sizeof...(Rest);
  const R values[] = {first, rest...};
  Word<kCount * sizeof(T)> word;
  if constexpr (kIsHalfWidth<T> && kCount > 1) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      word.at[i / 2] = pack_pair(T{}, before_rounding(values[i]), before_rounding(values[i + 1]));
    }
  } else if constexpr (kIsSteps<R> && kCount >= 4) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      word.at[i / 4] = pack_quad(T{}, values[i].value, values[i + 1].value, values[i + 2].value, values[i + 3].value);
    }
  } else {
    Array<T, kCount> elements{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) assign(elements.at[i], values[i]);
    word = bit_cast<decltype(word)>(elements);
  }
  return word;
}

template <class T, class R, int kCount>
SMELT_DEVICE auto pack_run(const Array<R, kCount>& run) {
  if constexpr (kCount == 2) return pack<T>(run.at[0], run.at[1]);
  if constexpr (kCount == 4) return pack<T>(run.at[0], run.at[1], run.at[2], run.at[3]);
  if constexpr (kCount == 8)
    return pack<T>(run.at[0], run.at[1], run.at[2], run.at[3], run.at[4], run.at[5], run.at[6], run.at[7]);
}

/// Zeros if `guard` is false. `from` must be aligned to the whole run. A read-only load may pass earlier stores.
template <int kCount, bool kReadOnly = false, class T>
SMELT_DEVICE auto load(const T* from, bool guard = true) {
  Word<kCount * sizeof(T)> word{};
  const auto* words = reinterpret_cast<const decltype(word)*>(from);
  if constexpr (kReadOnly) {
    if (guard) word = read_only(words);
  } else if (guard) {
    word = *words;
  }
  auto values = unpack<T>(word);
  if (!guard && !kHasZeroBits<T>) values = {};
  return values;
}

template <class T, class... R>
SMELT_DEVICE void store(T* to, R... values) {
  auto word = pack<T>(values...);
  *reinterpret_cast<decltype(word)*>(to) = word;
}

}  // namespace smelt
