#include "backends/cpu/map/storage.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#include "backends/cpu/simd/conversions.hpp"
#include "base/fail.hpp"
#include "base/small_float.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/map/storage.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class Element, class Register = Element>
struct Plain {
  using Stored = Element;
  using Lane = Register;
  static Lane decode(Stored stored) { return stored; }
  static Stored encode(Lane lane) { return static_cast<Stored>(lane); }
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

constexpr std::int64_t kRun = 16;

// Whether so many addresses follow on, as most of those of a padded row do.
HWY_INLINE bool is_run(const std::int64_t* addresses) {
  if (addresses[kRun - 1] - addresses[0] != kRun - 1) return false;
  std::uint64_t gaps = 0;
#pragma omp simd reduction(| : gaps)
  for (std::int64_t i = 0; i < kRun; ++i) gaps |= static_cast<std::uint64_t>(addresses[i] - addresses[0] - i);
  return gaps == 0;
}

template <class Codec>
struct Access {
  using Stored = typename Codec::Stored;
  using Lane = typename Codec::Lane;
  static constexpr bool kIsRegister = std::is_same_v<Stored, Lane>;

  // Not by memcpy, which on AMD's processors is ten times slower when the two addresses lie close within their pages.
  static void read(void* lanes, const void* from, std::int64_t step, std::int64_t count) {
    auto* out = static_cast<Lane*>(lanes);
    const auto* in = static_cast<const Stored*>(from);
    if (step == 1) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) out[i] = Codec::decode(in[i]);
    } else if (step == 0) {
      const Lane value = Codec::decode(*in);
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) out[i] = value;
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) out[i] = Codec::decode(in[i * step]);
    }
  }

  static void gather(void* lanes, const void* from, const std::int64_t* addresses, const Truth* guard,
                     std::int64_t count) {
    auto* out = static_cast<Lane*>(lanes);
    const auto* in = static_cast<const Stored*>(from);
    std::int64_t first = 0;
    for (; guard == nullptr && first < count; first += kRun) {
      const std::int64_t length = std::min(kRun, count - first);
      if (length == kRun && is_run(addresses + first)) {
        const Stored* run = in + addresses[first];
#pragma omp simd
        for (std::int64_t i = 0; i < kRun; ++i) out[first + i] = Codec::decode(run[i]);
        continue;
      }
      std::int64_t i = first;
      if constexpr (std::is_same_v<Stored, float> && kIsRegister) {
        // One store for four loads is faster than four, and than the processor's own gather.
        using Four = float __attribute__((vector_size(16)));
#pragma GCC unroll 4
        for (; i + 4 <= first + length; i += 4) {
          const Four four{in[addresses[i]], in[addresses[i + 1]], in[addresses[i + 2]], in[addresses[i + 3]]};
          std::memcpy(out + i, &four, sizeof four);
        }
      }
#pragma GCC unroll 4
      for (; i < first + length; ++i) out[i] = Codec::decode(in[addresses[i]]);
    }
    if constexpr (kIsRegister) {
      // Choosing the addresses takes no branch, which a sampling's guards would mislead, and is done in vectors.
      static constexpr Stored kZero{};
      std::array<std::uintptr_t, 4 * kRun> places;  // NOLINT(*-member-init): written before it is read
      for (; first < count; first += std::ssize(places)) {
        const std::int64_t length = std::min(std::ssize(places), count - first);
#pragma omp simd
        for (std::int64_t i = 0; i < length; ++i) {
          const auto own = std::bit_cast<std::uintptr_t>(in) + addresses[first + i] * sizeof(Stored);
          const auto mask = static_cast<std::uintptr_t>(std::int64_t{guard[first + i]});
          places[i] = (own & mask) | (std::bit_cast<std::uintptr_t>(&kZero) & ~mask);
        }
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < length; ++i) out[first + i] = *std::bit_cast<const Stored*>(places[i]);
      }
    } else {
      for (std::int64_t i = first; i < count; ++i) out[i] = guard[i] != 0 ? Codec::decode(in[addresses[i]]) : Lane{0};
    }
  }

  static void write(void* to, std::int64_t step, const void* lanes, std::int64_t count) {
    auto* out = static_cast<Stored*>(to);
    const auto* in = static_cast<const Lane*>(lanes);
    if (step == 1) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) out[i] = Codec::encode(in[i]);
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) out[i * step] = Codec::encode(in[i]);
    }
  }

  static constexpr Storage kStorage{sizeof(Stored), kIsRegister, read, gather, write};
};

/// Elements that vector kernels convert from and to floats, or Truths. Those that are not neighbours go through a dense
/// copy.
template <DType kType, class Stored>
struct Converted {
  static constexpr std::int64_t kChunk = 128;

  static const Conversions& conversions() {
    static const Conversions& own = conversions_of(kType);
    return own;
  }

  template <class Fetch>
  static void read_each(void* lanes, std::int64_t count, Fetch fetch) {
    std::array<Stored, kChunk> dense;  // NOLINT(*-member-init): written before it is read
    for (std::int64_t first = 0; first < count; first += kChunk) {
      const std::int64_t length = std::min(kChunk, count - first);
      for (std::int64_t i = 0; i < length; ++i) dense[i] = fetch(first + i);
      conversions().to_floats(static_cast<float*>(lanes) + first, dense.data(), length);
    }
  }

  // One channel of an image of bytes. It reads whole pixels, so it leaves out the last. Returns how many it has read.
  static std::int64_t read_pixels(float* lanes, const Stored* from, std::int64_t step, std::int64_t count) {
    constexpr hn::CappedTag<std::uint8_t, 16> kBytes;
    constexpr auto kWidth = static_cast<std::int64_t>(hn::MaxLanes(kBytes));
    const auto* bytes = static_cast<const std::uint8_t*>(static_cast<const void*>(from));
    const std::int64_t whole = std::max<std::int64_t>(count - 1, 0) / kWidth * kWidth;
    std::array<std::uint8_t, kChunk> dense;  // NOLINT(*-member-init): written before it is read
    for (std::int64_t first = 0; first < whole; first += kChunk) {
      const std::int64_t length = std::min(kChunk, whole - first);
      for (std::int64_t i = 0; i < length; i += kWidth, bytes += kWidth * step) {
        hn::Vec<decltype(kBytes)> own, b, c, d;  // NOLINT(*-isolate-declaration)
        if (step == 2)
          hn::LoadInterleaved2(kBytes, bytes, own, b);
        else if (step == 3)
          hn::LoadInterleaved3(kBytes, bytes, own, b, c);
        else
          hn::LoadInterleaved4(kBytes, bytes, own, b, c, d);
        hn::StoreU(own, kBytes, &dense[i]);
      }
      conversions().to_floats(lanes + first, dense.data(), length);
    }
    return whole;
  }

  static void read(void* lanes, const void* from, std::int64_t step, std::int64_t count) {
    if (step == 1) return conversions().to_floats(static_cast<float*>(lanes), from, count);
    if (step == 0) {
      conversions().to_floats(static_cast<float*>(lanes), from, 1);
      return Access<Plain<float>>::read(lanes, lanes, 0, count);
    }
    std::int64_t done = 0;
    if constexpr (sizeof(Stored) == 1) {
      if (step >= 2 && step <= 4)
        done = read_pixels(static_cast<float*>(lanes), static_cast<const Stored*>(from), step, count);
    }
    read_each(static_cast<float*>(lanes) + done, count - done,
              [&](std::int64_t i) { return static_cast<const Stored*>(from)[(done + i) * step]; });
  }

  static void gather(void* lanes, const void* from, const std::int64_t* addresses, const Truth* guard,
                     std::int64_t count) {
    read_each(lanes, count, [&](std::int64_t i) {
      return guard == nullptr || guard[i] != 0 ? static_cast<const Stored*>(from)[addresses[i]] : Stored{0};
    });
  }

  static void write(void* to, std::int64_t step, const void* lanes, std::int64_t count) {
    const auto* in = static_cast<const float*>(lanes);
    if (step == 1) return conversions().from_floats(to, in, count);
    std::array<Stored, kChunk> dense;  // NOLINT(*-member-init): written before it is read
    for (std::int64_t first = 0; first < count; first += kChunk) {
      const std::int64_t length = std::min(kChunk, count - first);
      conversions().from_floats(dense.data(), in + first, length);
      for (std::int64_t i = 0; i < length; ++i) static_cast<Stored*>(to)[(first + i) * step] = dense[i];
    }
  }

  static constexpr Storage kStorage{sizeof(Stored), false, read, gather, write};
};

}  // namespace

const Storage& target_float_storage(DType dtype) {
  if (dtype == DType::I32) return Converted<DType::I32, std::int32_t>::kStorage;
  return dtype == DType::U8 ? Converted<DType::U8, std::uint8_t>::kStorage
                            : Converted<DType::I8, std::int8_t>::kStorage;
}

const Storage& target_storage(DType dtype) {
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
    case DType::Bool: return Converted<DType::Bool, std::uint8_t>::kStorage;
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

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_storage);
HWY_EXPORT(target_float_storage);

const Storage& storage_of(DType dtype) { return HWY_DYNAMIC_DISPATCH(target_storage)(dtype); }

const Storage& storage_of(DType dtype, DType register_type) {
  if (register_type == DType::I32) return storage_of(DType::F32);  // It only moves the bits.
  if (register_type != DType::F32 || !converts_floats(dtype)) return storage_of(dtype);
  return HWY_DYNAMIC_DISPATCH(target_float_storage)(dtype);
}

}  // namespace smelt::backends::cpu
#endif
