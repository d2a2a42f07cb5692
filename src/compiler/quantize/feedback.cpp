#include "compiler/quantize/feedback.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/quantize/dot.hpp"

namespace smelt::quantize {
namespace {

// Each channel is taken to have noise of its own, as shares of its variance and of the mean variance. The first covers
// the rounding of the correlations, and the second a channel that the samples hardly stirred.
constexpr double kOwnNoise = 0.15;
constexpr double kCommonNoise = 0.1;

}  // namespace

// With the covariance as L L', the result's error is |L' e|^2, and each weight can cancel one term of that.
Feedback::Feedback(const Correlations& correlations, std::span<const double> steps)
    : order_(steps.size()), shares_(steps.size()) {
  const std::size_t count = steps.size();
  std::vector<double> spreads;
  for (std::size_t c = 0; c < count; ++c) spreads.push_back(correlations.deviations[c] / steps[c]);
  const double mean_variance =
      std::inner_product(spreads.begin(), spreads.end(), spreads.begin(), 0.0) / static_cast<double>(count);
  for (double& spread : spreads) spread = mean_variance > 0 ? spread / std::sqrt(mean_variance) : 0;
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, std::greater(), [&](std::size_t c) { return spreads[c]; });

  // The rows of L, whose order is the reverse.
  std::vector<std::vector<float>> rows(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t a = order_[count - 1 - i];
    std::vector<float>& row = rows[i];
    for (std::size_t j = 0; j < i; ++j) {
      const std::size_t b = order_[count - 1 - j];
      const double covariance = correlations.between(a, b) * spreads[a] * spreads[b];
      row.push_back(static_cast<float>((covariance - dot(row, rows[j])) / rows[j].back()));
    }
    const double variance = spreads[a] * spreads[a] * (1 + kOwnNoise) + kCommonNoise;
    const double left = variance - dot(row, row);
    // No data has such correlations, so this channel's are ignored.
    if (!(left > kCommonNoise / 2)) std::ranges::fill(row, 0);
    row.push_back(static_cast<float>(std::sqrt(left > kCommonNoise / 2 ? left : variance)));
  }
  for (std::size_t turn = 0; turn < count; ++turn) {
    const std::size_t own = count - 1 - turn;
    for (std::size_t i = count - 1; i > own; --i) shares_[turn].push_back(rows[i][own] / rows[own][own]);
  }
}

}  // namespace smelt::quantize
