#include "compiler/quantize/encoding.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "onnx/ops/scalars.hpp"

namespace smelt::quantize {
namespace {

// FP8 is as precise in its second octave as in its first, so room for larger values costs next to nothing.
constexpr double kFp8Headroom = 4;
// A tensor that was all zeros still needs a step.
constexpr double kLeastStep = 1e-20;

template <class Combine>
PerChannel combined(const PerChannel& a, const PerChannel& b, Combine combine) {
  PerChannel result{std::vector<double>(std::max(a.values.size(), b.values.size()))};
  for (std::size_t c = 0; c < result.values.size(); ++c) result.values[c] = combine(a[c], b[c]);
  return result;
}

/// The furthest of the ranges' `ends`, and of 0.
PerChannel furthest(std::span<const Range* const> ranges, std::vector<float> Range::* ends, bool is_by_channel) {
  const auto further = [&](double a, double b) { return ends == &Range::low ? std::min(a, b) : std::max(a, b); };
  PerChannel result;
  for (const Range* range : ranges) {
    const std::vector<float>& given = range->*ends;
    if (is_by_channel) {
      result = combined(result, {{given.begin(), given.end()}}, further);
    } else {
      for (const float end : given) result.values[0] = further(result[0], end);
    }
  }
  return result;
}

}  // namespace

bool PerChannel::is_all(double value) const {
  return std::ranges::all_of(values, [&](double other) { return other == value; });
}

PerChannel operator+(const PerChannel& a, const PerChannel& b) { return combined(a, b, std::plus()); }
PerChannel operator*(const PerChannel& a, const PerChannel& b) { return combined(a, b, std::multiplies()); }
PerChannel operator/(const PerChannel& a, const PerChannel& b) { return combined(a, b, std::divides()); }

Encoding encoding_for(std::span<const Range* const> ranges, Precision precision, int axis, bool is_by_channel,
                      bool takes_offsets) {
  if (precision == Precision::Fp8) {
    const double peak = std::ranges::max(ranges, {}, &Range::peak)->peak;
    const double step = std::max(peak * kFp8Headroom / onnx::highest_of(DType::F8E4M3FN), kLeastStep);
    return {DType::F8E4M3FN, {{step}}, {}, axis};
  }
  const PerChannel low = furthest(ranges, &Range::low, is_by_channel);
  const PerChannel high = furthest(ranges, &Range::high, is_by_channel);
  const DType dtype = low.is_all(0) ? DType::U8 : DType::I8;
  const bool is_symmetric = (low + high).is_all(0);
  if (dtype == DType::U8 || is_symmetric || !takes_offsets) {
    const double highest = onnx::highest_of(dtype);
    const auto step = [&](double a, double b) { return std::max(std::max(-a, b) / highest, kLeastStep); };
    return {dtype, combined(low, high, step), {}, axis};
  }
  const PerChannel step = combined(low, high, [](double a, double b) { return std::max((b - a) / 255, kLeastStep); });
  return {dtype, step, combined(low, step, [](double a, double size) { return -128 - std::round(a / size); }), axis};
}

}  // namespace smelt::quantize
