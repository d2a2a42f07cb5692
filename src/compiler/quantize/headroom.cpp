#include "compiler/quantize/headroom.hpp"

#include <algorithm>
#include <cmath>

namespace smelt::quantize {
namespace {

using Numbers = std::vector<double>;

double percentile(Numbers numbers, std::size_t percent) {
  std::ranges::sort(numbers);
  return numbers[(numbers.size() - 1) * percent / 100];
}

/// As after a ReLU, a GELU or their kin: the typical channel rests on the tensor's floor, or hardly goes below 0.
bool is_gated(const Statistics& statistics) {
  Numbers depths;
  Numbers heights;
  for (const ChannelStatistics& seen : statistics.channels) {
    depths.push_back(-seen.low);
    heights.push_back(seen.high);
  }
  const double depth = percentile(depths, 50);
  return depth >= 0.99 * std::ranges::max(depths) || depth < percentile(heights, 50) / 4;
}

bool is_bell_shaped(const ChannelStatistics& seen, double count) {
  // A bell curve's peak stays under this many times its root mean square.
  constexpr double kMostCrest = 8;
  return std::max(-seen.low, seen.high) < kMostCrest * std::sqrt(seen.sum_of_squares / count);
}

}  // namespace

Numbers with_room(Numbers widths, double whole, const Statistics& statistics, bool is_feature_map) {
  constexpr double kTellingCount = 3000;
  const auto count = static_cast<double>(statistics.count);
  // Such channels answer to features, which the samples may lack.
  const bool may_be_dormant = is_feature_map || is_gated(statistics);
  const double wide = std::max(percentile(widths, 99), whole * 1e-6);
  for (std::size_t c = 0; c < widths.size(); ++c) {
    const ChannelStatistics& seen = statistics.channels[c];
    // kTellingCount is fitted to feature maps, so it covers their redundancy.
    const double redundancy = is_feature_map ? 1 : statistics.redundancy(c);
    if (!may_be_dormant && is_bell_shaped(seen, count)) {
      // It has shown its size, however far beyond it a transformer's outliers are.
      widths[c] = std::clamp(widths[c] * (1 + 2 / std::sqrt(std::sqrt(count / redundancy))), whole * 1e-6, whole);
    } else {
      // One that has seldom fired may yet do so as strongly as the widest.
      widths[c] += wide / std::sqrt(1 + static_cast<double>(seen.nonzero) / redundancy / kTellingCount);
    }
  }
  return widths;
}

}  // namespace smelt::quantize
