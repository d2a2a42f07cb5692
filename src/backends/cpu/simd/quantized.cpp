#include "backends/cpu/simd/quantized.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/quantized.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<std::uint8_t, hn::ScalableTag<std::int32_t>> kBytes;

/// Reads a whole vector, or what there is of a row that is shorter than one.
template <bool kIsWhole>
struct Reader {
  std::int64_t count;

  template <class T>
  HWY_INLINE auto operator()(const T* from) const {
    constexpr hn::Rebind<T, hn::ScalableTag<std::int32_t>> kTag;
    if constexpr (kIsWhole) return hn::LoadU(kTag, from);
    std::array<T, kLanes> lanes{};
    for (std::int64_t i = 0; i < kLanes; ++i) lanes[i] = from[std::min(i, count - 1)];
    return hn::LoadU(kTag, lanes.data());
  }
};

void widen_extremes(Extremes& extremes, Rows<const float> from, std::int64_t rows, std::int64_t columns) {
  Floats lows[2]{all(extremes.low), all(extremes.low)};
  Floats highs[2]{all(extremes.high), all(extremes.high)};
  auto are_numbers = hn::Eq(lows[0], lows[0]);
  const auto take = [&](Floats x, int side) HWY_ATTR __attribute__((always_inline)) {
    lows[side] = hn::Min(lows[side], x);
    highs[side] = hn::Max(highs[side], x);
    return hn::Eq(x, x);
  };
  for (std::int64_t row = 0; row < rows; ++row) {
    const float* in = from.at(row, 0);
    std::int64_t i = 0;
    for (; i + 2 * kLanes <= columns; i += 2 * kLanes)
      are_numbers = hn::And(are_numbers, hn::And(take(load(in + i), 0), take(load(in + i + kLanes), 1)));
    for (; i < columns; i += kLanes) {
      const Floats x = columns < kLanes ? Reader<false>{columns}(in) : load(in + std::min(i, columns - kLanes));
      are_numbers = hn::And(are_numbers, take(x, 0));
    }
  }
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  extremes = hn::AllTrue(kFloats, are_numbers)
                 ? Extremes{hn::GetLane(hn::MinOfLanes(kFloats, hn::Min(lows[0], lows[1]))),
                            hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(highs[0], highs[1])))}
                 : Extremes{kNan, kNan};
}

/// `element(i, read)` gives the floats from `i` on.
template <bool kDivides, class Element>
HWY_INLINE void quantize_run(std::uint8_t* to, std::int64_t count, const Quantizer quantizer, Element element) {
  const auto steps = [&](std::int64_t i, auto read) HWY_ATTR __attribute__((always_inline)) {
    return kDivides ? hn::Div(element(i, read), all(quantizer.scale)) : element(i, read);
  };
  const auto codes = [&](Floats x) HWY_ATTR __attribute__((always_inline)) {
    x = clamp(hn::Add(hn::Round(x), all(quantizer.zero)), all(quantizer.low), all(quantizer.high));
#if HWY_TARGET == HWY_AVX2
    const Ints words{_mm256_cvttps_epi32(x.raw)};  // The low byte of its NaN is 0.
#elif HWY_TARGET == HWY_AVX3
    const Ints words{_mm512_cvttps_epi32(x.raw)};
#else
    const Ints words = hn::ConvertTo(kInts, hn::IfThenElseZero(hn::Eq(x, x), x));
#endif
    return hn::And(words, hn::Set(kInts, 0xFF));
  };
  if (count < kLanes) {
    std::array<std::uint8_t, kLanes> bytes{};
    hn::StoreU(hn::DemoteTo(kBytes, codes(steps(0, Reader<false>{count}))), kBytes, bytes.data());
    std::copy_n(bytes.begin(), count, to);
    return;
  }
  const Reader<true> whole{};
  std::int64_t i = 0;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // Each turn divides for the next one, as the whole chain is longer than the processor looks ahead.
  if (count >= 4 * kLanes) {
    Floats ahead[4]{steps(0, whole), steps(kLanes, whole), steps(2 * kLanes, whole), steps(3 * kLanes, whole)};
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      const std::int64_t next = std::min(i + 4 * kLanes, count - 4 * kLanes);
      const auto advance = [&](int k) HWY_ATTR __attribute__((always_inline)) {
        const Ints ready = codes(ahead[k]);
        ahead[k] = steps(next + k * kLanes, whole);
        return ready;
      };
      store_bytes_of_four(advance(0), advance(1), advance(2), advance(3), to + i);
    }
  }
#endif
  // The last vector overlaps its neighbour.
  for (; i < count; i += kLanes) {
    const std::int64_t first = std::min(i, count - kLanes);
    hn::StoreU(hn::DemoteTo(kBytes, codes(steps(first, whole))), kBytes, to + first);
  }
}

template <bool kDivides>
void quantize_rows(Rows<std::uint8_t> to, Rows<const float> from, std::int64_t rows, std::int64_t columns,
                   const Quantizer quantizer) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const float* in = from.at(row, 0);
    quantize_run<kDivides>(to.at(row, 0), columns, quantizer,
                           [in](std::int64_t i, auto read) HWY_ATTR { return read(in + i); });
  }
}

void quantize(Rows<std::uint8_t> to, Rows<const float> from, std::int64_t rows, std::int64_t columns,
              const Quantizer& quantizer) {
  (quantizer.scale == 1 ? quantize_rows<false> : quantize_rows<true>)(to, from, rows, columns, quantizer);
}

template <bool kAdds, class Byte>
void combine_runs(std::uint8_t* to, const QuantizedRun a, const QuantizedRun b, std::int64_t count,
                  const Quantizer& quantizer) {
  quantize_run<true>(to, count, quantizer, [=](std::int64_t i, auto read) HWY_ATTR {
    const auto value = [&](const QuantizedRun& run) HWY_ATTR {
      const Ints code = hn::PromoteTo(kInts, read(static_cast<const Byte*>(run.bytes) + i));
      return hn::Mul(hn::Sub(hn::ConvertTo(kFloats, code), all(run.zero)), all(run.scale));
    };
    return kAdds ? hn::Add(value(a), value(b)) : hn::Mul(value(a), value(b));
  });
}

CombineRuns combiner(bool adds, bool is_signed) {
  if (is_signed) return adds ? combine_runs<true, std::int8_t> : combine_runs<false, std::int8_t>;
  return adds ? combine_runs<true, std::uint8_t> : combine_runs<false, std::uint8_t>;
}

template <class Element>
HWY_INLINE void store_row(float* to, std::int64_t count, Element element) {
  if (count < kLanes) return store_first(element(0, Reader<false>{count}), to, count);
  // The last vector overlaps its neighbour, whose result may take the place of its sums.
  const Floats last = element(count - kLanes, Reader<true>{});
  for (std::int64_t i = 0; i < count - kLanes; i += kLanes) store(element(i, Reader<true>{}), to + i);
  store(last, to + count - kLanes);
}

template <bool kIsPlanar, bool kHasTotals>
void dequantize_rows(Rows<float> to, Rows<const std::int32_t> sums, std::int64_t rows, std::int64_t columns,
                     const Dequantizer d) {
  const Floats low = all(d.low);
  const Floats high = all(d.high);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int32_t* in = sums.at(row, 0);
    const std::int64_t channel = kIsPlanar ? row : 0;
    const Ints base = hn::Set(kInts, d.base[channel]);
    const Ints unit = hn::Set(kInts, d.unit[channel]);
    const Floats shift = all(d.shift[channel]);
    const Floats scale = all(d.scale[channel]);
    const Floats bias = all(d.bias[channel]);
    const Ints total = hn::Set(kInts, kHasTotals && !kIsPlanar ? *d.totals.at(row, 0) : 0);
    store_row(to.at(row, 0), columns, [&](std::int64_t i, auto read) HWY_ATTR __attribute__((always_inline)) {
      const auto own = [&](auto of_row, const auto* table) HWY_ATTR { return kIsPlanar ? of_row : read(table + i); };
      Ints sum = hn::Add(read(in + i), own(base, d.base));
      if constexpr (kHasTotals)
        sum = hn::Add(sum, hn::Mul(own(unit, d.unit), kIsPlanar ? read(d.totals.data + i) : total));
      const Floats scaled = hn::Mul(hn::Add(hn::ConvertTo(kFloats, sum), own(shift, d.shift)), own(scale, d.scale));
      return clamp(hn::Add(scaled, own(bias, d.bias)), low, high);
    });
  }
}

template <bool kIsPlanar>
void dequantize(Rows<float> to, Rows<const std::int32_t> sums, std::int64_t rows, std::int64_t columns,
                const Dequantizer& d) {
  if (d.totals.data != nullptr) return dequantize_rows<kIsPlanar, true>(to, sums, rows, columns, d);
  dequantize_rows<kIsPlanar, false>(to, sums, rows, columns, d);
}

}  // namespace

const QuantizedKernels& target_quantized_kernels() {
  static const QuantizedKernels kernels{widen_extremes, quantize, combiner, dequantize<false>, dequantize<true>};
  return kernels;
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_quantized_kernels);

const QuantizedKernels& quantized_kernels() { return HWY_DYNAMIC_DISPATCH(target_quantized_kernels)(); }

}  // namespace smelt::backends::cpu
#endif
