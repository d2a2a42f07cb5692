#include "compiler/quantize/smoothquant.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/quantize/weights.hpp"

namespace smelt::quantize {
namespace {

using Numbers = std::vector<double>;

constexpr int kIterations = 20;
// This norm of an output's weights stands in for their peak, which has no slope to follow.
constexpr double kNorm = 16;
constexpr double kTiny = 1e-18;
// A weight's error is the same at every position, so it averages out less than an input's does.
constexpr double kWeightNoiseFactor = 1.5;

double to_the_norm(double x) {
  x *= x;
  x *= x;
  x *= x;
  return x * x;
}

/// Other inputs will stir the channels that the samples left quiet.
Numbers with_unseen(Numbers seen) {
  const double unseen = 0.3 * std::reduce(seen.begin(), seen.end()) / static_cast<double>(seen.size());
  for (double& number : seen) number += unseen;
  return seen;
}

/// The slopes of the noise along the logarithm of each channel's width, in the parts that rise and that fall.
struct Slopes {
  Numbers rising;
  Numbers falling;
};

/// The noise that rounding leaves in one product's result, relative to that result's variance.
class Noise {
 public:
  Noise(const ir::Graph& graph, const ir::Node& reader, const Numbers& variances)
      : walk_(graph, reader), variances_(variances), gains_(variances.size()) {
    walk_.for_each([&](std::size_t in, std::size_t, std::size_t, std::span<const float> taps) {
      for (const double weight : taps) gains_[in] += weight * weight;
      largest_ = std::max(largest_, peak_of(taps));
    });
    signal_ = std::inner_product(gains_.begin(), gains_.end(), variances.begin(), 0.0);
  }

  /// `activity` is the share of each channel's values that is rounded, which zeros are not.
  void add_slopes(const Numbers& widths, const Numbers& activity, double weights_count, Slopes& slopes) const {
    if (!(signal_ > 0)) return;
    const double unit = largest_ * std::ranges::max(widths);
    const auto power_of = [&](std::size_t in, std::span<const float> taps) {
      return to_the_norm(peak_of(taps) * (widths[in] / unit) + kTiny);
    };
    // The square of each input in steps, and of each output's step, multiply wherever a filter joins the two.
    Numbers inputs;
    for (std::size_t c = 0; c < widths.size(); ++c) inputs.push_back(variances_[c] / (widths[c] * widths[c]));
    Numbers powers(walk_.outputs());
    Numbers exposures(walk_.outputs());
    walk_.for_each([&](std::size_t in, std::size_t out, std::size_t, std::span<const float> taps) {
      powers[out] += power_of(in, taps);
      exposures[out] += inputs[in];
    });
    const double factor = weights_count * static_cast<double>(walk_.taps()) * std::pow(unit / 127, 2) / signal_;
    Numbers outputs;
    for (std::size_t out = 0; out < powers.size(); ++out) {
      outputs.push_back(factor * std::pow(powers[out], 2 / kNorm));
      exposures[out] *= outputs[out];
      powers[out] = 1 / powers[out];
    }
    walk_.for_each([&](std::size_t in, std::size_t out, std::size_t, std::span<const float> taps) {
      slopes.rising[in] += power_of(in, taps) * powers[out] * exposures[out];
      slopes.falling[in] += outputs[out] * inputs[in];
    });
    for (std::size_t c = 0; c < widths.size(); ++c) {
      slopes.rising[c] += gains_[c] * activity[c] * std::pow(widths[c] / 255, 2) / signal_;
    }
  }

 private:
  static double peak_of(std::span<const float> taps) {
    float peak = 0;
    for (const float weight : taps) peak = std::max(peak, std::abs(weight));
    return peak;
  }

  WeightWalk walk_;
  const Numbers& variances_;
  Numbers gains_;  ///< The squares of each input channel's weights.
  double largest_ = 0;
  double signal_ = 0;
};

}  // namespace

Numbers smoothed(const ir::Graph& graph, std::span<const ir::Node* const> readers, const Statistics& statistics,
                 const Numbers& least, double strength) {
  const double weights_count = kWeightNoiseFactor * std::pow((1 - strength) / std::max(strength, 0.01), 2);
  const auto count = static_cast<double>(statistics.count);
  Numbers variances;
  Numbers activity;
  for (const ChannelStatistics& seen : statistics.channels) {
    variances.push_back(std::max(seen.sum_of_squares / count - std::pow(seen.sum / count, 2), 0.0));
    activity.push_back(static_cast<double>(seen.nonzero) / count);
  }
  variances = with_unseen(variances);
  activity = with_unseen(activity);
  std::vector<Noise> noises;
  for (const ir::Node* reader : readers) noises.emplace_back(graph, *reader, variances);

  // The noise is convex in the widths' logarithms, and steps of this length do not overshoot.
  Numbers widths = least;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    Slopes slopes{Numbers(widths.size()), Numbers(widths.size())};
    for (const Noise& noise : noises) noise.add_slopes(widths, activity, weights_count, slopes);
    for (std::size_t c = 0; c < widths.size(); ++c) {
      const double ratio = slopes.falling[c] / slopes.rising[c];
      if (std::isnan(ratio)) continue;
      widths[c] = std::max(least[c], widths[c] * std::pow(std::clamp(ratio, 0.01, 100.0), 1 / (kNorm / 2 + 2)));
    }
  }
  return widths;
}

}  // namespace smelt::quantize
