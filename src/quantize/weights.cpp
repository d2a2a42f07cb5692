#include "quantize/weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/small_float.hpp"
#include "quantize/patterns.hpp"
#include "quantize/products.hpp"

namespace smelt::quantize {
namespace {

struct Element {
  std::uint8_t bits;
  float value;
};

/// FP8's rounding depends only on a float's upper half, and on whether its lower half is zero.
Element to_fp8(float steps) {
  static const std::vector<Element> kTable = [] {
    std::vector<Element> table;
    for (std::uint32_t upper = 0; upper <= UINT16_MAX; ++upper) {
      const float value = std::clamp(std::bit_cast<float>(upper << 16U), -448.0F, 448.0F);
      const std::uint16_t bits = encode_small_float(DType::F8E4M3FN, value);
      table.push_back({static_cast<std::uint8_t>(bits), decode_small_float(DType::F8E4M3FN, bits)});
    }
    return table;
  }();
  const auto bits = std::bit_cast<std::uint32_t>(steps);
  return kTable[(bits >> 16U) | ((bits & UINT16_MAX) != 0 ? 1U : 0U)];
}

Element to_int8(float steps) {
  const auto whole = static_cast<std::int8_t>(std::clamp(steps, -127.0F, 127.0F) + std::copysign(0.5F, steps));
  return {static_cast<std::uint8_t>(whole), static_cast<float>(whole)};
}

/// Neighbouring pixels are alike, so what counts most is the error of a filter's total. This rounds the taps that are
/// nearest to a tie the other way, until that error is under a step.
void keep_total(std::span<const float> steps, std::span<Element> rounded) {
  constexpr float kHarmlessExcess = 0.6F;
  float excess = 0;
  for (std::size_t tap = 0; tap < steps.size(); ++tap) excess += rounded[tap].value - steps[tap];
  const float sign = std::copysign(1.0F, excess);
  for (auto flips = static_cast<int>(std::abs(excess) + 1 - kHarmlessExcess); flips > 0; --flips) {
    const auto error = [&](std::size_t tap) { return sign * (rounded[tap].value - steps[tap]); };
    std::size_t worst = 0;
    for (std::size_t tap = 1; tap < steps.size(); ++tap) worst = error(tap) > error(worst) ? tap : worst;
    rounded[worst] = to_int8(rounded[worst].value - sign);
  }
}

}  // namespace

WeightWalk::WeightWalk(const ir::Graph& graph, const ir::Node& product)
    : floats_(as_floats(*graph.constant(product.inputs[1]))),
      is_conv_(product.as<ir::Conv>() != nullptr),
      groups_(is_conv_ ? static_cast<std::size_t>(product.as<ir::Conv>()->groups) : 1),
      inputs_(static_cast<std::size_t>(floats_.shape()[is_conv_ ? 1 : 0]) * groups_),
      outputs_(static_cast<std::size_t>(floats_.shape()[is_conv_ ? 0 : 1])),
      taps_(static_cast<std::size_t>(floats_.element_count()) * groups_ / inputs_ / outputs_) {}

QuantizedWeights quantize_weights(const ir::Graph& graph, const ir::Node& product, const Encoding& input,
                                  std::span<const float> mean) {
  const WeightWalk walk(graph, product);
  const DType dtype = is_float(input.dtype) ? input.dtype : DType::I8;
  std::vector<double> scale(walk.outputs());
  walk.for_each([&](std::size_t in, std::size_t out, std::size_t, std::span<const float> taps) {
    for (const float weight : taps) scale[out] = std::max(scale[out], std::abs(weight) * input.step[in]);
  });
  std::vector<double> inverse;
  for (double& step : scale) {
    step /= highest_step(dtype);
    inverse.push_back(step == 0 ? 0 : 1 / step);
  }

  std::vector<double> bias(walk.outputs());
  if (product.anchor()->has_bias) {
    std::ranges::copy(as_floats(*graph.constant(product.inputs[2])).elements<const float>(), bias.begin());
  }
  std::vector<double> mean_steps(walk.inputs());
  for (std::size_t in = 0; in < mean.size(); ++in) mean_steps[in] = mean[in] / input.step[in];
  Tensor elements(dtype, graph.constant(product.inputs[1])->shape());
  const std::span<std::uint8_t> to = elements.elements<std::uint8_t>();
  std::vector<float> steps(walk.taps());
  std::vector<Element> rounded(walk.taps());
  walk.for_each([&](std::size_t in, std::size_t out, std::size_t position, std::span<const float> taps) {
    for (std::size_t tap = 0; tap < taps.size(); ++tap) {
      steps[tap] = static_cast<float>(taps[tap] * input.step[in] * inverse[out]);
      rounded[tap] = is_float(dtype) ? to_fp8(steps[tap]) : to_int8(steps[tap]);
    }
    if (!is_float(dtype) && taps.size() > 1) keep_total(steps, rounded);
    for (std::size_t tap = 0; tap < taps.size(); ++tap) {
      const auto [bits, value] = rounded[tap];
      to[position + tap] = bits;
      bias[out] += scale[out] * ((steps[tap] - value) * mean_steps[in] - value * input.zero[in]);
    }
  });
  return {std::move(elements), {std::move(scale)}, {std::move(bias)}};
}

}  // namespace smelt::quantize
