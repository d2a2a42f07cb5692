#include "backends/cpu/simd/conversions.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.hpp"
#include "reference/scalar.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/conversions.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

constexpr int kFloatMantissa = 23;
constexpr std::int32_t kFloatBias = 127;
constexpr std::int32_t kFloatInfinity = 0x7F800000;

HWY_INLINE Ints ints(std::int32_t value) { return hn::Set(kInts, value); }
HWY_INLINE Ints bits_in(Floats x) { return hn::BitCast(kInts, x); }
HWY_INLINE Floats float_in(Ints bits) { return hn::BitCast(kFloats, bits); }

/// A float of `kBits` bits. Codes from `kOverflow` up are not finite. Highway's own conversions do not round to even.
template <class Element, int kBits, int kMantissa, std::int32_t kOverflow, std::int32_t kNan>
struct SmallFloat {
  using Stored = Element;
  static constexpr int kDropped = kFloatMantissa - kMantissa;
  static constexpr std::int32_t kSign = 1 << (kBits - 1);
  static constexpr std::int32_t kBias = (1 << (kBits - kMantissa - 2)) - 1;
  static constexpr std::int32_t kRebias = (kFloatBias - kBias) << kFloatMantissa;
  // Beside the float with these bits, the last place is that of a denormal.
  static constexpr std::int32_t kDenormalBase = kRebias + ((kDropped + 1) << kFloatMantissa);

  static HWY_INLINE Floats decode(Ints code) {
    if constexpr (kRebias == 0) return float_in(hn::ShiftLeft<kDropped>(code));
    const Ints size = hn::And(code, ints(kSign - 1));
    Ints bits = hn::Add(hn::ShiftLeft<kDropped>(size), ints(kRebias));
    const Floats denormal = hn::Sub(float_in(hn::Or(size, ints(kDenormalBase))), float_in(ints(kDenormalBase)));
    bits = hn::IfThenElse(hn::Lt(size, ints(1 << kMantissa)), bits_in(denormal), bits);
    bits = hn::IfThenElse(hn::Lt(size, ints(kOverflow)), bits, hn::Or(bits, ints(kFloatInfinity)));
    return float_in(hn::Or(bits, hn::ShiftLeft<32 - kBits>(hn::Xor(code, size))));
  }

  static HWY_INLINE Ints encode(Floats x) {
    const Floats size = hn::Abs(x);
    const Ints bits = bits_in(size);
    const Ints odd = hn::And(hn::ShiftRight<kDropped>(bits), ints(1));
    Ints code = hn::ShiftRight<kDropped>(hn::Add(hn::Add(bits, ints((1 << (kDropped - 1)) - 1 - kRebias)), odd));
    if constexpr (kRebias != 0) {
      const Ints denormal = hn::Sub(bits_in(hn::Add(size, float_in(ints(kDenormalBase)))), ints(kDenormalBase));
      code = hn::IfThenElse(hn::Lt(bits, ints(kRebias + (1 << kFloatMantissa))), denormal, code);
    }
    code = hn::IfThenElse(hn::Gt(bits, ints(kFloatInfinity)), ints(kNan), hn::Min(code, ints(kOverflow)));
    return hn::Or(code, hn::And(hn::ShiftRight<32 - kBits>(bits_in(x)), ints(kSign)));
  }
};

using Half = SmallFloat<std::uint16_t, 16, 10, 0x7C00, 0x7E00>;

HWY_NOINLINE Ints wrap_huge(Floats x) {
  std::array<float, kLanes> values{};
  std::array<std::int32_t, kLanes> wrapped{};
  store(x, values.data());
  std::ranges::transform(values, wrapped.begin(), [](float value) {
    const auto integer = reference::cast(reference::Register::of_float(value), DType::F32, DType::I32);
    return static_cast<std::int32_t>(integer.as_integer());
  });
  return hn::LoadU(kInts, wrapped.data());
}

template <class Element>
struct Integer {
  using Stored = Element;
  static HWY_INLINE Floats decode(Ints code) { return hn::ConvertTo(kFloats, code); }
  static HWY_INLINE Ints encode(Floats x) {
    x = hn::IfThenElseZero(hn::Eq(x, x), x);
    const Ints code = hn::AllTrue(kFloats, hn::Lt(hn::Abs(x), all(0x1p31F))) ? hn::ConvertTo(kInts, x) : wrap_huge(x);
    if constexpr (std::is_same_v<Element, std::uint8_t>) return hn::And(code, ints(0xFF));
    if constexpr (std::is_same_v<Element, std::int8_t>) return hn::ShiftRight<24>(hn::ShiftLeft<24>(code));
    return code;
  }
};

struct Boolean {
  using Stored = std::uint8_t;

  static HWY_INLINE Floats decode(Ints code) { return float_in(hn::VecFromMask(kInts, hn::Gt(code, ints(0)))); }
  static HWY_INLINE Ints encode(Floats x) { return hn::And(bits_in(x), ints(1)); }
};

template <class Codec>
struct Runs {
  using Stored = typename Codec::Stored;
  static constexpr hn::Rebind<Stored, hn::ScalableTag<std::int32_t>> kStored{};

  // Only x86's own conversions of halves are known to round to even.
  static constexpr bool kIsNativeHalf = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && std::is_same_v<Codec, Half>;
  static constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalves{};

  static HWY_INLINE void read_vector(float* to, const Stored* from) {
    if constexpr (kIsNativeHalf) {
      store(hn::PromoteTo(kFloats, hn::BitCast(kHalves, hn::LoadU(kStored, from))), to);
    } else if constexpr (sizeof(Stored) == 4) {
      store(Codec::decode(hn::LoadU(kInts, from)), to);
    } else {
      store(Codec::decode(hn::PromoteTo(kInts, hn::LoadU(kStored, from))), to);
    }
  }

  static HWY_INLINE void write_vector(Stored* to, const float* from) {
    if constexpr (kIsNativeHalf) {
      hn::StoreU(hn::BitCast(kStored, hn::DemoteTo(kHalves, load(from))), kStored, to);
    } else if constexpr (sizeof(Stored) == 4) {
      hn::StoreU(Codec::encode(load(from)), kInts, to);
    } else {
      hn::StoreU(hn::DemoteTo(kStored, Codec::encode(load(from))), kStored, to);
    }
  }

  template <class To, class From, void (*kConvert)(To*, const From*)>
  static HWY_INLINE void convert(To* to, const From* from, std::int64_t count) {
    std::int64_t i = 0;

#pragma GCC unroll 2
    for (; i + kLanes <= count; i += kLanes) kConvert(to + i, from + i);
    if (i == count) return;
    std::array<From, kLanes> last{};
    std::array<To, kLanes> converted{};
    std::copy_n(from + i, count - i, last.begin());
    kConvert(converted.data(), last.data());
    std::copy_n(converted.begin(), count - i, to + i);
  }

  static void to_floats(float* to, const void* from, std::int64_t count) {
    convert<float, Stored, read_vector>(to, static_cast<const Stored*>(from), count);
  }
  // Returns how many it has written.
  static HWY_INLINE std::int64_t write_by_fours([[maybe_unused]] Stored* to, [[maybe_unused]] const float* from,
                                                [[maybe_unused]] std::int64_t count) {
    std::int64_t i = 0;
#if HWY_TARGET == HWY_AVX2
    if constexpr (std::is_same_v<Codec, Integer<Stored>> ? sizeof(Stored) == 1 : std::is_same_v<Codec, Boolean>) {
      for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
        const Floats x[]{load(from + i), load(from + i + kLanes), load(from + i + 2 * kLanes),
                         load(from + i + 3 * kLanes)};
        // NaN and what overflows a word get a low byte of 0, which is right unless they saturate 64 bits.
        const auto low_bytes = [&](int v) HWY_ATTR {
          if constexpr (std::is_same_v<Codec, Boolean>) return Codec::encode(x[v]);
          const Ints saturates = bits_in(hn::VecFromMask(kFloats, hn::Ge(x[v], all(0x1p63F))));
          return hn::And(hn::Or(Ints{_mm256_cvttps_epi32(x[v].raw)}, saturates), ints(0xFF));
        };
        store_bytes_of_four(low_bytes(0), low_bytes(1), low_bytes(2), low_bytes(3), to + i);
      }
    }
#endif
    return i;
  }

  static void from_floats(void* to, const float* from, std::int64_t count) {
    const std::int64_t done = write_by_fours(static_cast<Stored*>(to), from, count);
    convert<Stored, float, write_vector>(static_cast<Stored*>(to) + done, from + done, count - done);
  }

  static constexpr Conversions kConversions{to_floats, from_floats};
};

}  // namespace

const Conversions& target_conversions(DType dtype) {
  switch (dtype) {
    case DType::F16: return Runs<Half>::kConversions;
    case DType::BF16: return Runs<SmallFloat<std::uint16_t, 16, 7, 0x7F80, 0x7FC0>>::kConversions;
    case DType::F8E4M3FN: return Runs<SmallFloat<std::uint8_t, 8, 3, 0x7F, 0x7F>>::kConversions;
    case DType::Bool: return Runs<Boolean>::kConversions;
    case DType::U8: return Runs<Integer<std::uint8_t>>::kConversions;
    case DType::I8: return Runs<Integer<std::int8_t>>::kConversions;
    case DType::I32: return Runs<Integer<std::int32_t>>::kConversions;
    default: fail(ErrorKind::Internal, "{} has no vector conversions", name_of(dtype));
  }
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_conversions);

const Conversions& conversions_of(DType dtype) { return HWY_DYNAMIC_DISPATCH(target_conversions)(dtype); }

}  // namespace smelt::backends::cpu
#endif
