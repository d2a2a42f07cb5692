#include "backends/cpu/simd/pair_product.hpp"

#include <cstring>

#include "backends/cpu/simd/matrix.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/pair_product.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = 2;
constexpr std::int64_t kPanelColumns = kPanelVectors * kLanes;

template <class Byte>
void widen_bytes(Pair* to, const Byte* from, std::int64_t count) {
  std::int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<std::int16_t> halves;
  const hn::Rebind<Byte, decltype(halves)> bytes;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    hn::StoreU(hn::BitCast(kInts, hn::PromoteTo(halves, hn::LoadU(bytes, from + i))), kInts, to + i / 2);
  }
#endif
  for (; i < count; i += 2) to[i / 2] = pair_of(from[i], i + 1 < count ? from[i + 1] : 0);
}

void widen(Pair* to, const void* from, std::int64_t count, bool is_signed) {
  if (is_signed) return widen_bytes(to, static_cast<const std::int8_t*>(from), count);
  widen_bytes(to, static_cast<const std::uint8_t*>(from), count);
}

HWY_INLINE Ints add_products(Ints a, Ints b, Ints sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::ScalableTag<std::int16_t> halves;
  Ints unused = sum;  // x86 adds both of a pair's products to the first sum.
  sum = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(halves, a), hn::BitCast(halves, b), sum, unused);
  // Else GCC does a step's multiplications before its additions, and runs out of registers.
  asm volatile("" : "+v"(sum.raw));
  return sum;
#else
  const auto first = [](Ints pair) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
  return hn::Add(sum, hn::Add(hn::Mul(first(a), first(b)), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#endif
}

template <int kRows>
HWY_NOINLINE void multiply_tile(Rows<std::int32_t> out, Rows<const Pair> left, const Pair* panel, std::int64_t depth) {
  Ints sums[kRows][kPanelVectors];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = hn::Zero(kInts);
  for (std::int64_t k = 0; k < depth; ++k, panel += kPanelColumns) {
    const Ints low = hn::LoadU(kInts, panel);
    const Ints high = hn::LoadU(kInts, panel + kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Ints factor = hn::Set(kInts, *left.at(r, k));
      sums[r][0] = add_products(factor, low, sums[r][0]);
      sums[r][1] = add_products(factor, high, sums[r][1]);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    hn::StoreU(sums[r][0], kInts, out.at(r, 0));
    hn::StoreU(sums[r][1], kInts, out.at(r, kLanes));
  }
}

template <int kRows>
void multiply(Rows<std::int32_t> sums, Rows<const Pair> left, const Pair* panel, std::int64_t rows,
              std::int64_t depth) {
  std::int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) multiply_tile<kRows>(sums.from(row, 0), left.from(row, 0), panel, depth);
  if constexpr (kRows > 1) {
    if (row < rows) multiply<kRows / 2>(sums.from(row, 0), left.from(row, 0), panel, rows - row, depth);
  }
}

}  // namespace

const PairKernels& target_pair_kernels() {
  static constexpr PairKernels kKernels{kPanelColumns, widen, multiply<kTileRows>};
  return kKernels;
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_pair_kernels);

const PairKernels& pair_kernels() { return HWY_DYNAMIC_DISPATCH(target_pair_kernels)(); }

}  // namespace smelt::backends::cpu
#endif
