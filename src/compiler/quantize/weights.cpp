#include "compiler/quantize/weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/small_float.hpp"
#include "compiler/quantize/products.hpp"
#include "onnx/ops/scalars.hpp"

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

/// The sources' numbers, for each input channel.
struct Inputs {
  std::vector<double> steps;
  std::vector<double> zeros;
  std::vector<double> means;  ///< In steps.

  explicit Inputs(std::span<const Source> sources) {
    for (const auto& [channels, encoding, range] : sources) {
      for (std::size_t c = 0; c < channels; ++c) {
        steps.push_back(encoding->step[c]);
        zeros.push_back(encoding->zero[c]);
        means.push_back(range->mean.empty() ? 0 : range->mean[c] / steps.back());
      }
    }
  }
};

void round_to_int8(std::span<float> weights, const WeightWalk& walk, std::span<const Source> sources,
                   std::span<const double> steps) {
  const FilterGrid grid = walk.grid();
  for (std::size_t first = 0; const auto& [channels, encoding, range] : sources) {
    if (!walk.is_grouped() && !range->correlations.deviations.empty()) {
      round_with_feedback(weights.subspan(first * grid.input_stride), grid,
                          Feedback(range->correlations, steps.subspan(first, channels)));
    }
    first += channels;
  }
  for (std::size_t at = 0; at < weights.size(); at += grid.taps) round_filter(weights.subspan(at, grid.taps));
}

// Rounds to the nearest, but turns a few near ties, so that each tap's errors cancel on the mean input. Taking so
// large an error out of the bias would shift the results where the input is 0, as in padding.
void round_to_fp8(std::span<float> weights, const WeightWalk& walk, std::span<const double> means) {
  const std::vector<float> exact(weights.begin(), weights.end());
  std::vector<double> errors(walk.outputs() * walk.taps());
  const auto for_each_weight = [&](auto visit) {
    walk.for_each([&](std::size_t in, std::size_t out, std::size_t position, std::span<const float> taps) {
      for (std::size_t tap = 0; tap < taps.size(); ++tap)
        visit(exact[position + tap], weights[position + tap], means[in], errors[out * taps.size() + tap]);
    });
  };
  for_each_weight([](float wanted, float& chosen, double mean, double& error) {
    chosen = to_fp8(wanted).value;
    error += (wanted - chosen) * mean;
  });
  // Of a weight's size, of which a step is a 16th to an 8th.
  for (const float nudge : {1.0F / 256, 1.0F / 64}) {
    for_each_weight([&](float wanted, float& chosen, double mean, double& error) {
      const float other = to_fp8(wanted + std::copysign(wanted * nudge, static_cast<float>(error * mean))).value;
      const double left = error + (chosen - other) * mean;
      if (std::abs(left) < std::abs(error)) chosen = other, error = left;
    });
  }
}

// For each tap, the share of the results in which it meets the input and not the padding. A free size counts as long,
// which shifts a short input's results by no more than the rounding would have shifted a long one's.
std::vector<double> shares_inside(const ir::Graph& graph, const ir::Node& product) {
  std::vector<double> shares{1};
  const auto* conv = product.as<ir::Conv>();
  for (std::size_t axis = 0; conv != nullptr && axis < conv->strides.size(); ++axis) {
    const auto from = graph.shape(product.inputs[0])[axis + 2].as_constant();
    const auto to = graph.shape(product.outputs[0])[axis + 2].as_constant();
    const auto pad = conv->pads[axis].as_constant();
    const std::int64_t taps = graph.shape(product.inputs[1])[axis + 2].constant();
    for (const double outer : std::exchange(shares, {})) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        double share = 1;
        if (from && to > 0 && pad) {
          const ir::Expr first = tap * conv->dilations[axis] - *pad;
          const ir::Expr inside = min(ir::ceil_div(*from - first, conv->strides[axis]), *to) -
                                  max(ir::ceil_div(-first, conv->strides[axis]), 0);
          share = static_cast<double>(max(inside, 0).constant()) / static_cast<double>(*to);
        }
        shares.push_back(outer * share);
      }
    }
  }
  return shares;
}

Element to_int8(float whole) { return {static_cast<std::uint8_t>(static_cast<std::int8_t>(whole)), whole}; }

}  // namespace

WeightWalk::WeightWalk(const ir::Graph& graph, const ir::Node& product)
    : floats_(as_floats(*graph.constant(product.inputs[1]))),
      is_conv_(product.as<ir::Conv>() != nullptr),
      groups_(is_conv_ ? static_cast<std::size_t>(product.as<ir::Conv>()->groups) : 1),
      inputs_(static_cast<std::size_t>(floats_.shape()[is_conv_ ? 1 : 0]) * groups_),
      outputs_(static_cast<std::size_t>(floats_.shape()[is_conv_ ? 0 : 1])),
      taps_(static_cast<std::size_t>(floats_.element_count()) * groups_ / inputs_ / outputs_) {}

QuantizedWeights quantize_weights(const ir::Graph& graph, const ir::Node& product, std::span<const Source> sources) {
  const WeightWalk walk(graph, product);
  const Inputs inputs(sources);
  const DType dtype = is_float(sources.front().encoding->dtype) ? sources.front().encoding->dtype : DType::I8;
  std::vector<double> scale(walk.outputs());
  walk.for_each([&](std::size_t in, std::size_t out, std::size_t, std::span<const float> taps) {
    for (const float weight : taps) scale[out] = std::max(scale[out], std::abs(weight) * inputs.steps[in]);
  });
  std::vector<double> inverse;
  for (double& step : scale) {
    step /= onnx::highest_of(dtype);
    inverse.push_back(step == 0 ? 0 : 1 / step);
  }

  std::vector<double> bias(walk.outputs());
  if (product.anchor()->has_bias) {
    std::ranges::copy(as_floats(*graph.constant(product.inputs[2])).elements<const float>(), bias.begin());
  }
  Tensor elements(dtype, graph.constant(product.inputs[1])->shape());
  const std::span<std::uint8_t> to = elements.elements<std::uint8_t>();
  std::vector<float> exact(to.size());
  walk.for_each([&](std::size_t in, std::size_t out, std::size_t position, std::span<const float> taps) {
    for (const float weight : taps) exact[position++] = static_cast<float>(weight * inputs.steps[in] * inverse[out]);
  });
  std::vector<float> chosen = exact;
  is_float(dtype) ? round_to_fp8(chosen, walk, inputs.means) : round_to_int8(chosen, walk, sources, inputs.steps);
  const std::vector<double> shares = shares_inside(graph, product);
  walk.for_each([&](std::size_t in, std::size_t out, std::size_t position, std::span<const float> taps) {
    for (std::size_t at = position; at < position + taps.size(); ++at) {
      const auto [bits, value] = is_float(dtype) ? to_fp8(chosen[at]) : to_int8(chosen[at]);
      to[at] = bits;
      const double error = is_float(dtype) ? 0 : (exact[at] - value) * inputs.means[in] * shares[at - position];
      bias[out] += scale[out] * (error - value * inputs.zeros[in]);
    }
  });
  return {std::move(elements), {std::move(scale)}, {std::move(bias)}};
}

}  // namespace smelt::quantize
