#include "backends/cpu/map/storage.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <vector>

#include "backends/cpu/simd/conversions.hpp"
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

template <DType kType>
struct SmallFloat {
  using Stored = std::uint8_t;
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

/// Elements that vector kernels convert from and to floats. Those that are not neighbours go through a dense copy.
template <DType kType, class Stored>
struct Converted {
  static constexpr std::int64_t kChunk = 128;

  template <class Fetch>
  static void read_each(void* lanes, std::int64_t count, Fetch fetch) {
    std::array<Stored, kChunk> dense{};
    for (std::int64_t first = 0; first < count; first += kChunk) {
      const std::int64_t length = std::min(kChunk, count - first);
      for (std::int64_t i = 0; i < length; ++i) dense[i] = fetch(first + i);
      conversions_of(kType).to_floats(static_cast<float*>(lanes) + first, dense.data(), length);
    }
  }

  static void read(void* lanes, const void* from, std::int64_t step, std::int64_t count) {
    if (step == 1) return conversions_of(kType).to_floats(static_cast<float*>(lanes), from, count);
    read_each(lanes, count, [&](std::int64_t i) { return static_cast<const Stored*>(from)[i * step]; });
  }

  static void gather(void* lanes, const void* from, const std::int64_t* addresses, const Truth* guard,
                     std::int64_t count) {
    read_each(lanes, count, [&](std::int64_t i) {
      return guard == nullptr || guard[i] != 0 ? static_cast<const Stored*>(from)[addresses[i]] : Stored{0};
    });
  }

  static void write(void* to, std::int64_t step, const void* lanes, std::int64_t count) {
    const auto* in = static_cast<const float*>(lanes);
    if (step == 1) return conversions_of(kType).from_floats(to, in, count);
    std::array<Stored, kChunk> dense{};
    for (std::int64_t first = 0; first < count; first += kChunk) {
      const std::int64_t length = std::min(kChunk, count - first);
      conversions_of(kType).from_floats(dense.data(), in + first, length);
      for (std::int64_t i = 0; i < length; ++i) static_cast<Stored*>(to)[(first + i) * step] = dense[i];
    }
  }

  static constexpr Storage kStorage{sizeof(Stored), false, read, gather, write};
};

}  // namespace

const Storage& storage_of(DType dtype, DType register_type) {
  if (register_type != DType::F32 || !converts_floats(dtype)) return storage_of(dtype);
  if (dtype == DType::I32) return Converted<DType::I32, std::int32_t>::kStorage;
  return dtype == DType::U8 ? Converted<DType::U8, std::uint8_t>::kStorage
                            : Converted<DType::I8, std::int8_t>::kStorage;
}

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
    case DType::F16: return Converted<DType::F16, std::uint16_t>::kStorage;
    case DType::BF16: return Converted<DType::BF16, std::uint16_t>::kStorage;
    case DType::F8E4M3FN: return Converted<DType::F8E4M3FN, std::uint8_t>::kStorage;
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
