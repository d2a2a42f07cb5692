#include "backends/cpu/simd/byte_product.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

#include "backends/cpu/simd/amx.hpp"
#include "backends/cpu/simd/matrix.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/byte_product.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr std::int64_t kPanelColumns = kPanelVectors * kLanes;

constexpr Lane pair_of(int first, int second) {
  return static_cast<Lane>(static_cast<std::uint16_t>(first) | static_cast<std::uint32_t>(second) << 16U);
}

template <class Byte>
HWY_INLINE Ints load_widened(const Byte* from) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(kInts, pair_of(from[0], from[1]));
#else
  const hn::ScalableTag<std::int16_t> halves;
  return hn::BitCast(kInts, hn::PromoteTo(halves, hn::LoadU(hn::Rebind<Byte, decltype(halves)>(), from)));
#endif
}

template <class Byte>
void widen_bytes(Lane* to, const Byte* from, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) hn::StoreU(load_widened(from + i), kInts, to + i / 2);
  for (; i < count; i += 2) to[i / 2] = pair_of(from[i], i + 1 < count ? from[i + 1] : 0);
}

void widen(Lane* to, const void* from, std::int64_t count, bool is_signed) {
  if (is_signed) return widen_bytes(to, static_cast<const std::int8_t*>(from), count);
  widen_bytes(to, static_cast<const std::uint8_t*>(from), count);
}

template <int kTerms, int kStep>
void join_pixels(Lane* to, const BytePlanes& planes, std::int64_t pixels) {
  constexpr int kBits = kTerms == 2 ? 16 : 8;
  std::array<const std::uint8_t*, kTerms> from{};
  for (int term = 0; term < kTerms; ++term) from[term] = planes.channels[term] + planes.start;
  const std::uint32_t signs = kTerms <= 2 && planes.widens_signs ? 0x00800080 : 0;
  const Lane flipped = planes.flipped;
  // A vector with a step of 2 reads the byte after its last pixel.
  const std::int64_t in_vectors = pixels - (kStep - 1) >= kLanes ? pixels - (kStep - 1) : 0;
  for (std::int64_t next = 0; next < in_vectors; next += kLanes) {
    const std::int64_t i = std::min(next, in_vectors - kLanes);
    Ints lanes = hn::Zero(kInts);
    SMELT_UNROLL for (int term = kTerms - 1; term >= 0; --term) {
      using Element = std::conditional_t<kStep == 1, std::uint8_t, std::uint16_t>;
      const auto* elements = static_cast<const Element*>(static_cast<const void*>(from[term] + i * kStep));
      Ints bytes = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<Element, decltype(kInts)>(), elements));
      if constexpr (kStep == 2) bytes = hn::And(bytes, hn::Set(kInts, 0xFF));
      lanes = hn::Or(hn::ShiftLeft<kBits>(lanes), bytes);
    }
    if (signs != 0) {
      const Ints negative = hn::And(lanes, hn::Set(kInts, 0x00800080));
      lanes = hn::Or(lanes, hn::Sub(hn::ShiftLeft<9>(negative), hn::ShiftLeft<1>(negative)));
    }
    hn::StoreU(hn::Xor(lanes, hn::Set(kInts, flipped)), kInts, to + i);
  }
  for (std::int64_t i = in_vectors; i < pixels; ++i) {
    std::uint32_t lane = 0;
    for (int term = kTerms - 1; term >= 0; --term) lane = lane << unsigned{kBits} | from[term][i * kStep];
    to[i] = static_cast<Lane>((lane | (lane & signs) * 0x1FE) ^ static_cast<std::uint32_t>(flipped));
  }
}

void join_planes(Lane* to, const BytePlanes& planes, std::int64_t pixels) {
  if (planes.terms == 1) return (planes.step == 1 ? join_pixels<1, 1> : join_pixels<1, 2>)(to, planes, pixels);
  if (planes.terms == 2) return (planes.step == 1 ? join_pixels<2, 1> : join_pixels<2, 2>)(to, planes, pixels);
  (planes.step == 1 ? join_pixels<4, 1> : join_pixels<4, 2>)(to, planes, pixels);
}

void flip(Lane* lanes, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i)
    lanes[i] = static_cast<Lane>(static_cast<std::uint32_t>(lanes[i]) ^ 0x80808080U);
}

// Instructions that Highway lacks are in assembly, which also keeps GCC from doing all of a step's multiplications
// before its additions, and running out of registers.
struct Pairs {
  static constexpr std::int64_t kTerms = 2;
  static HWY_INLINE Ints load(const std::int8_t* from) { return load_widened(from); }
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(a.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    const auto first = [](Ints pair) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
    return hn::Add(sum, hn::Add(hn::Mul(first(a), first(b)), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#endif
  }
  /// For one widened byte, and a pair that ends in 0.
  static HWY_INLINE Ints add_first(Ints a, Ints b, Ints sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return add(a, b, sum);
#else
    return hn::Add(sum, hn::Mul(a, hn::ShiftRight<16>(hn::ShiftLeft<16>(b))));
#endif
  }
};

struct Quads {
  static constexpr std::int64_t kTerms = 4;
  static HWY_INLINE Ints load(const std::int8_t* from) {
    return hn::LoadU(kInts, static_cast<const std::int32_t*>(static_cast<const void*>(from)));
  }
};

template <class Instruction, int kRows>
HWY_NOINLINE void multiply_tile(Rows<std::int32_t> out, Rows<const Lane> left, const BytePanel& panel) {
  Ints sums[kRows][kPanelVectors];
  for_each_sum(sums, [&](Ints& sum, int, int i) HWY_ATTR { sum = hn::LoadU(kInts, panel.starts + i); });
  const std::int8_t* row = panel.rows;
  const auto add_row = [&](std::int64_t lane) HWY_ATTR __attribute__((always_inline)) {
    Ints weights[kPanelVectors];
    SMELT_UNROLL for (int v = 0; v < kPanelVectors; ++v) weights[v] =
        Instruction::load(row + v * kLanes * Instruction::kTerms);
    SMELT_UNROLL for (int r = 0; r < kRows; ++r) {
      const Ints factor = hn::Set(kInts, *left.at(r, lane));
      SMELT_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] =
          Instruction::add(factor, weights[v], sums[r][v]);
    }
    row += kPanelColumns * Instruction::kTerms;
    __builtin_prefetch(row + 2048);
  };
  std::int64_t k = 0;
  const std::int64_t depth = panel.depth;
  if constexpr (requires { Instruction::kJoinsRows; }) {
    for (; k + 2 <= depth; k += 2, row += 2 * kPanelColumns * Instruction::kTerms) {
      Ints weights[2 * kPanelVectors];
      SMELT_UNROLL for (int v = 0; v < 2 * kPanelVectors; ++v) weights[v] =
          Instruction::load(row + v * kLanes * Instruction::kTerms);
      SMELT_UNROLL for (int r = 0; r < kRows; ++r) {
        const Ints first = hn::Set(kInts, *left.at(r, k));
        const Ints second = hn::Set(kInts, *left.at(r, k + 1));
        SMELT_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] =
            Instruction::add_two(first, weights[v], second, weights[kPanelVectors + v], sums[r][v]);
      }
      __builtin_prefetch(row + 2048);
      __builtin_prefetch(row + 2048 + 64);
    }
  }
  for (; k < depth; ++k) add_row(k);
  for (std::int64_t i = 0; i < panel.spills; ++i) add_row(panel.spill_lanes[i]);
  for_each_sum(sums, [&](Ints& sum, int r, int i) HWY_ATTR { hn::StoreU(sum, kInts, out.at(r, i)); });
}

template <class Instruction, int kRows = kTileRows>
void multiply(Rows<std::int32_t> sums, Rows<const Lane> left, const BytePanel& panel, std::int64_t rows) {
  std::int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) {
    multiply_tile<Instruction, kRows>(sums.from(row, 0), left.from(row, 0), panel);
  }
  if constexpr (kRows > 1) {
    if (row < rows) multiply<Instruction, kRows / 2>(sums.from(row, 0), left.from(row, 0), panel, rows - row);
  }
}

template <class Instruction>
void multiply_row(std::int32_t* out, const Lane* left, const std::array<BytePanel, kStreamedPanels>& given) {
  constexpr std::int64_t kRowBytes = kPanelColumns * Instruction::kTerms;
  const std::array panels = given;
  Ints sums[kStreamedPanels][kPanelVectors];
  for_each_sum(sums, [&](Ints& sum, int p, int i) HWY_ATTR { sum = hn::LoadU(kInts, panels[p].starts + i); });
  const auto add_row = [&](int p, std::int64_t row, Ints factor) HWY_ATTR __attribute__((always_inline)) {
    SMELT_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const Ints weights = Instruction::load(panels[p].rows + row * kRowBytes + v * kLanes * Instruction::kTerms);
      sums[p][v] = Instruction::add(factor, weights, sums[p][v]);
    }
  };
  const std::int64_t depth = panels[0].depth;
  for (std::int64_t k = 0; k < depth; ++k) {
    SMELT_UNROLL for (int p = 0; p < kStreamedPanels; ++p) add_row(p, k, hn::Set(kInts, left[k]));
  }
  SMELT_UNROLL for (int p = 0; p < kStreamedPanels; ++p) {
    for (std::int64_t i = 0; i < panels[p].spills; ++i)
      add_row(p, depth + i, hn::Set(kInts, left[panels[p].spill_lanes[i]]));
  }
  for_each_sum(sums, [&](Ints& sum, int p, int i) HWY_ATTR { hn::StoreU(sum, kInts, out + p * kPanelColumns + i); });
}

// The weights are a lane for each row and column, in the spare memory.
template <class Instruction, int kColumns>
HWY_NOINLINE void multiply_plane_tiles(Rows<std::int32_t> out, const Planes planes, const BytePanel panel,
                                       const std::array<Lane, kPlaneColumns> starts) {
  constexpr int kVectors = kHas32Registers || kColumns == 1 ? 4 : 2;
  for (std::int64_t pixel = 0; pixel < planes.pixels; pixel += kVectors * kLanes) {
    Ints sums[kColumns][kVectors];
    for_each_sum(sums, [&](Ints& sum, int c, int) HWY_ATTR { sum = hn::Set(kInts, starts[c]); });
    const Lane* const corner = planes.lanes + pixel;
    const Lane* weights = planes.spare;
    const auto load_row = [&](Ints(&pixels)[kVectors], std::int64_t lane) HWY_ATTR __attribute__((always_inline)) {
      SMELT_UNROLL for (int v = 0; v < kVectors; ++v) pixels[v] =
          hn::LoadU(kInts, corner + planes.offsets[lane] + v * kLanes);
    };
    const auto add_row = [&](std::int64_t lane) HWY_ATTR __attribute__((always_inline)) {
      Ints pixels[kVectors];
      load_row(pixels, lane);
      SMELT_UNROLL for (int c = 0; c < kColumns; ++c) {
        const Ints weight = hn::Set(kInts, weights[c]);
        SMELT_UNROLL for (int v = 0; v < kVectors; ++v) sums[c][v] = Instruction::add(pixels[v], weight, sums[c][v]);
      }
      weights += kPlaneColumns;
    };
    std::int64_t k = 0;
    if constexpr (requires { Instruction::kJoinsRows; }) {
      for (; k + 2 <= panel.depth; k += 2, weights += 2 * kPlaneColumns) {
        Ints first[kVectors];
        Ints second[kVectors];
        load_row(first, k);
        load_row(second, k + 1);
        SMELT_UNROLL for (int c = 0; c < kColumns; ++c) {
          const Ints weight = hn::Set(kInts, weights[c]);
          const Ints next_weight = hn::Set(kInts, weights[kPlaneColumns + c]);
          SMELT_UNROLL for (int v = 0; v < kVectors; ++v) sums[c][v] =
              Instruction::add_two(first[v], weight, second[v], next_weight, sums[c][v]);
        }
      }
    }
#pragma GCC unroll 2
    for (; k < panel.depth; ++k) add_row(k);
    for (std::int64_t i = 0; i < panel.spills; ++i) add_row(panel.spill_lanes[i]);
    for_each_sum(sums, [&](Ints& sum, int c, int i) HWY_ATTR { hn::StoreU(sum, kInts, out.at(c, pixel + i)); });
  }
}

template <class Instruction>
void multiply_planes(Rows<std::int32_t> out, const Planes& planes, const BytePanel& panel, std::int64_t first,
                     std::int64_t columns) {
  for (std::int64_t done = 0; done < columns; done += kPlaneColumns) {
    const std::int64_t count = std::min(kPlaneColumns, columns - done);
    std::array<Lane, kPlaneColumns> starts{};
    std::copy_n(panel.starts + first + done, count, starts.begin());
    for (std::int64_t k = 0; k < panel.depth + panel.spills; ++k) {
      const std::int8_t* from = panel.rows + (k * kPanelColumns + first + done) * Instruction::kTerms;
      Lane* to = planes.spare + k * kPlaneColumns;
      std::array<std::int8_t, kPlaneColumns * Instruction::kTerms> bytes{};
      if (count == kPlaneColumns) std::memcpy(bytes.data(), from, sizeof(bytes));
      if (count < kPlaneColumns) std::copy_n(from, count * Instruction::kTerms, bytes.begin());
      std::array<std::conditional_t<Instruction::kTerms == 2, std::int16_t, std::int8_t>, bytes.size()> terms{};
      std::ranges::copy(bytes, terms.begin());
      std::memcpy(to, terms.data(), sizeof(terms));
    }
    (count == 1 ? multiply_plane_tiles<Instruction, 1>
                : multiply_plane_tiles<Instruction, kPlaneColumns>)(out.from(done, 0), planes, panel, starts);
  }
}

template <class Byte, int kVectors>
HWY_INLINE void multiply_window(std::int32_t* out, std::span<const void* const> taps, Rows<const Lane> weights,
                                std::int64_t first) {
  Ints sums[1][kVectors];
  for_each_sum(sums, [](Ints& sum, int, int) HWY_ATTR { sum = hn::Zero(kInts); });
  const Lane* row = weights.data + first;
  for (const void* tap : taps) {
    for_each_sum(sums, [&](Ints& sum, int, int i) HWY_ATTR {
      const auto bytes = hn::LoadU(hn::Rebind<Byte, decltype(kInts)>(), static_cast<const Byte*>(tap) + first + i);
      sum = Pairs::add_first(hn::PromoteTo(kInts, bytes), hn::LoadU(kInts, row + i), sum);
    });
    row += weights.step;
  }
  for_each_sum(sums, [&](Ints& sum, int, int i) HWY_ATTR { hn::StoreU(sum, kInts, out + first + i); });
}

template <class Byte>
void multiply_windows_of(Rows<std::int32_t> sums, Rows<const void*> windows, Rows<const Lane> weights,
                         std::int64_t pixels) {
  const std::int64_t channels = weights.step;
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    const std::span taps(windows.at(pixel, 0), windows.step);
    std::int64_t i = 0;
    for (; i + 4 * kLanes <= channels; i += 4 * kLanes) multiply_window<Byte, 4>(sums.at(pixel, 0), taps, weights, i);
    // The last vector overlaps its neighbour.
    for (; i < channels; i += kLanes)
      multiply_window<Byte, 1>(sums.at(pixel, 0), taps, weights, std::min(i, channels - kLanes));
  }
}

void multiply_windows(Rows<std::int32_t> sums, Rows<const void*> windows, Rows<const Lane> weights, std::int64_t pixels,
                      bool is_signed) {
  (is_signed ? multiply_windows_of<std::int8_t> : multiply_windows_of<std::uint8_t>)(sums, windows, weights, pixels);
}

template <class Instruction, int kRows = kTileRows>
constexpr ByteKernel kernel_of(const char* name, bool is_signed, std::int64_t joined_rows = 0) {
  return {name,
          Instruction::kTerms,
          is_signed,
          joined_rows,
          1,
          multiply<Instruction, kRows>,
          multiply_row<Instruction>,
          multiply_planes<Instruction>};
}

constexpr ByteKernel kWidening = kernel_of<Pairs>("pairs", true);

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
struct SaturatingQuads : Quads {
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sum) {
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(a.raw)
        : "v"(a.raw), "v"(b.raw), "vm"(hn::Set(kInts, pair_of(1, 1)).raw));
    return sum;
  }
};

/// Two rows take three multiplications in place of four.
struct JoinedQuads : SaturatingQuads {
  static constexpr bool kJoinsRows = true;

  static HWY_INLINE Ints add_two(Ints first, Ints first_weights, Ints second, Ints second_weights, Ints sum) {
    Ints a;
    Ints b;
    asm("vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\tvpmaddwd %7, %1, %1\n\tvpaddd %1, %0, "
        "%0"
        : "+v"(sum.raw), "=&v"(a.raw), "=&v"(b.raw)
        : "v"(first.raw), "v"(first_weights.raw), "v"(second.raw), "v"(second_weights.raw), "m"(kOnes));
    return sum;
  }

  alignas(64) static constexpr std::array<std::int16_t, 32> kOnes{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
                                                                  1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
};

struct Vnni : Quads {
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sum) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
    return sum;
  }
};

std::vector<ByteKernel> choices() {
#if HWY_TARGET == HWY_AVX2
  const bool has_vnni = __builtin_cpu_supports("avxvnni");
#else
  const bool has_vnni = __builtin_cpu_supports("avx512vnni");
  const auto by_height = [](Rows<std::int32_t> sums, Rows<const Lane> left, const BytePanel& panel, std::int64_t rows) {
    (rows < 4 ? multiply<Vnni> : multiply_with_amx)(sums, left, panel, rows);
  };
  if (has_vnni && may_use_amx())
    return {{"AMX", 4, false, 0, kAmxGrain, by_height, multiply_row<Vnni>, multiply_planes<Vnni>}};
#endif
  if (has_vnni) return {kernel_of<Vnni>("VNNI", false)};
  return {kernel_of<JoinedQuads, kHas32Registers ? kTileRows : 4>("small bytes", false, 2),
          kernel_of<SaturatingQuads>("bytes", false, 1), kWidening};
}
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
struct Dot : Quads {
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sum) {
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};

std::vector<ByteKernel> choices() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {kWidening};
  return {kernel_of<Dot>("dot products", true)};
}
#else
std::vector<ByteKernel> choices() { return {kWidening}; }
#endif

#if HWY_TARGET == HWY_AVX3
struct Bfloats : Quads {
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

std::optional<BfloatKernel> bfloat_kernel() {
  if (!__builtin_cpu_supports("avx512bf16")) return std::nullopt;
  if (!may_use_amx()) return BfloatKernel{"AVX-512 BF16", 1, multiply<Bfloats>};
  const auto by_height = [](Rows<std::int32_t> sums, Rows<const Lane> left, const BytePanel& panel, std::int64_t rows) {
    (rows < 4 ? multiply<Bfloats> : multiply_bfloats_with_amx)(sums, left, panel, rows);
  };
  return BfloatKernel{"AMX BF16", kAmxGrain, by_height};
}
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
struct Bfloats : Quads {
  static HWY_INLINE Ints add(Ints a, Ints b, Ints sum) {
    asm(".arch armv8.2-a+crypto+dotprod+bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};

std::optional<BfloatKernel> bfloat_kernel() {
  if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) == 0) return std::nullopt;
  return BfloatKernel{"BF16 dot products", 1, multiply<Bfloats>};
}
#else
std::optional<BfloatKernel> bfloat_kernel() { return std::nullopt; }
#endif

}  // namespace

const ByteKernels& target_byte_kernels() {
  static const ByteKernels kernels{kPanelColumns,    choices(), widen,          join_planes,
                                   multiply_windows, flip,      bfloat_kernel()};
  return kernels;
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_byte_kernels);

const ByteKernels& byte_kernels() { return HWY_DYNAMIC_DISPATCH(target_byte_kernels)(); }

}  // namespace smelt::backends::cpu
#endif
