#include "backends/cpu/map/storage.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

#include "base/fail.hpp"
#include "base/small_float.hpp"

namespace smelt::backends::cpu {
namespace {

template <class Element, class Register = Element>
struct Plain {
  using Stored = Element;
  using Lane = Register;
  static Lane decode(Stored stored) { return stored; }
  static Stored encode(Lane lane) { return static_cast<Stored>(lane); }
};

struct Boolean {
  using Stored = std::uint8_t;
  using Lane = Truth;
  static Lane decode(Stored stored) { return stored != 0 ? -1 : 0; }
  static Stored encode(Lane lane) { return lane != 0 ? 1 : 0; }
};

template <unsigned kBits, bool kSigned>
struct SubByte {
  using Stored = std::uint8_t;
  using Lane = std::int64_t;
  static constexpr Lane kMask = (1U << kBits) - 1;
  static constexpr Lane kSign = kSigned ? 1U << (kBits - 1) : 0;
  static Lane decode(Stored stored) { return ((stored & kMask) ^ kSign) - kSign; }
  static Stored encode(Lane lane) { return static_cast<Stored>(lane & kMask); }
};

template <DType kType, class Bits = std::uint8_t>
struct SmallFloat {
  using Stored = Bits;
  using Lane = float;
  static Lane decode(Stored stored) {
    static const std::vector<float> table = [] {
      std::vector<float> values(std::size_t{1} << (8 * sizeof(Stored)));
      for (std::size_t bits = 0; bits < values.size(); ++bits) {
        values[bits] = decode_small_float(kType, static_cast<std::uint16_t>(bits));
      }
      return values;
    }();
    return table[stored];
  }
  static Stored encode(Lane lane) { return static_cast<Stored>(encode_small_float(kType, lane)); }
};

constexpr std::uint32_t shift_to_even(std::uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1U)) >> count;
}

// The two common small floats round by integer arithmetic on the float's bits.
struct Half : SmallFloat<DType::F16, std::uint16_t> {
  static Stored encode(float lane) {
    const std::uint32_t sign = std::bit_cast<std::uint32_t>(lane) >> 16U & 0x8000U;
    const float size = std::abs(lane);
    if (!(size < 65520.F)) return SmallFloat::encode(lane);
    // Beside 0.5, a float's last place is that of a denormal half.
    if (size < 0x1p-14F) return static_cast<Stored>(sign | (std::bit_cast<std::uint32_t>(size + 0.5F) & 0x7FFU));
    return static_cast<Stored>(sign | shift_to_even(std::bit_cast<std::uint32_t>(size) - ((127U - 15U) << 23U), 13));
  }
};

struct BrainFloat : SmallFloat<DType::BF16, std::uint16_t> {
  static Lane decode(Stored stored) { return std::bit_cast<float>(std::uint32_t{stored} << 16U); }
  static Stored encode(float lane) {
    if (std::isnan(lane)) return SmallFloat::encode(lane);
    return static_cast<Stored>(shift_to_even(std::bit_cast<std::uint32_t>(lane), 16));
  }
};

template <class Codec>
struct Access {
  using Stored = typename Codec::Stored;
  using Lane = typename Codec::Lane;
  static constexpr bool kIsRegister = std::is_same_v<Stored, Lane>;

  static void read(void* lanes, const void* from, std::int64_t step, std::int64_t count) {
    auto* out = static_cast<Lane*>(lanes);
    const auto* in = static_cast<const Stored*>(from);
    if (kIsRegister && step == 1) {
      std::memcpy(out, in, static_cast<std::size_t>(count) * sizeof(Lane));
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) out[i] = Codec::decode(in[i * step]);
    }
  }

  static void gather(void* lanes, const void* from, const std::int64_t* addresses, const Truth* guard,
                     std::int64_t count) {
    auto* out = static_cast<Lane*>(lanes);
    const auto* in = static_cast<const Stored*>(from);
    for (std::int64_t i = 0; i < count; ++i) {
      out[i] = guard == nullptr || guard[i] != 0 ? Codec::decode(in[addresses[i]]) : Lane{0};
    }
  }

  static void write(void* to, std::int64_t step, const void* lanes, std::int64_t count) {
    auto* out = static_cast<Stored*>(to);
    const auto* in = static_cast<const Lane*>(lanes);
    if (kIsRegister && step == 1) {
      std::memcpy(out, in, static_cast<std::size_t>(count) * sizeof(Lane));
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) out[i * step] = Codec::encode(in[i]);
    }
  }

  static constexpr Storage kStorage{sizeof(Stored), kIsRegister, read, gather, write};
};

}  // namespace

const Storage& storage_of(DType dtype) {
  using std::int64_t;
  switch (dtype) {
    case DType::F32: return Access<Plain<float>>::kStorage;
    case DType::F64: return Access<Plain<double>>::kStorage;
    case DType::I64:
    case DType::U64: return Access<Plain<int64_t>>::kStorage;
    case DType::I32: return Access<Plain<std::int32_t, int64_t>>::kStorage;
    case DType::U32: return Access<Plain<std::uint32_t, int64_t>>::kStorage;
    case DType::I16: return Access<Plain<std::int16_t, int64_t>>::kStorage;
    case DType::U16: return Access<Plain<std::uint16_t, int64_t>>::kStorage;
    case DType::I8: return Access<Plain<std::int8_t, int64_t>>::kStorage;
    case DType::U8: return Access<Plain<std::uint8_t, int64_t>>::kStorage;
    case DType::I4: return Access<SubByte<4, true>>::kStorage;
    case DType::U4: return Access<SubByte<4, false>>::kStorage;
    case DType::I2: return Access<SubByte<2, true>>::kStorage;
    case DType::U2: return Access<SubByte<2, false>>::kStorage;
    case DType::Bool: return Access<Boolean>::kStorage;
    case DType::F16: return Access<Half>::kStorage;
    case DType::BF16: return Access<BrainFloat>::kStorage;
    case DType::F8E4M3FN: return Access<SmallFloat<DType::F8E4M3FN>>::kStorage;
    case DType::F8E4M3FNUZ: return Access<SmallFloat<DType::F8E4M3FNUZ>>::kStorage;
    case DType::F8E5M2: return Access<SmallFloat<DType::F8E5M2>>::kStorage;
    case DType::F8E5M2FNUZ: return Access<SmallFloat<DType::F8E5M2FNUZ>>::kStorage;
    case DType::F8E8M0: return Access<SmallFloat<DType::F8E8M0>>::kStorage;
    case DType::F4E2M1: return Access<SmallFloat<DType::F4E2M1>>::kStorage;
    case DType::String: break;
  }
  fail(ErrorKind::Internal, "the CPU back end cannot hold {} elements", name_of(dtype));
}

}  // namespace smelt::backends::cpu
