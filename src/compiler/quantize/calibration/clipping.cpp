#include "compiler/quantize/calibration/clipping.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace smelt::quantize {
namespace {

constexpr std::size_t kBins = 2048;
using Counts = std::vector<double>;

/// The magnitudes of all channels, each as a share of its reach, in bins of equal width.
Counts merge_channels(const Statistics& statistics, std::span<const double> reach) {
  Counts counts(kBins);
  for (std::size_t channel = 0; channel < reach.size(); ++channel) {
    const Histogram& histogram = statistics.histograms[channel];
    const double peak = std::max(-statistics.channels[channel].low, statistics.channels[channel].high);
    const auto place = [&](int edge) { return std::min(histogram.edge(edge), peak) / reach[channel] * kBins; };
    for (int bin = 0; bin < Histogram::kBins; ++bin) {
      if (histogram.count(bin) == 0) continue;
      const double to = std::min<double>(place(bin + 1), kBins);
      const double from = std::min(place(bin), to * (1 - 1e-6));
      for (auto target = static_cast<std::size_t>(from); static_cast<double>(target) < to; ++target) {
        const auto start = static_cast<double>(target);
        counts[target] += histogram.count(bin) * (std::min(to, start + 1) - std::max(from, start)) / (to - from);
      }
    }
  }
  return counts;
}

double total_of(std::span<const double> counts) { return std::accumulate(counts.begin(), counts.end(), 0.0); }

std::size_t bins_holding(const Counts& counts, double percent) {
  double spare = total_of(counts) * (1 - percent / 100);
  std::size_t kept = kBins;
  while (kept > 1 && counts[kept - 1] <= spare) spare -= counts[--kept];
  return kept;
}

double squared_error(const Counts& counts, std::size_t kept, int levels) {
  const double step = static_cast<double>(kept) / levels;
  double error = total_of(std::span(counts).first(kept)) * step * step / 12;
  for (std::size_t bin = kept; bin < kBins; ++bin) {
    const double excess = static_cast<double>(bin - kept) + 0.5;
    error += counts[bin] * excess * excess;
  }
  return error;
}

/// Kullback and Leibler's, between the clipped magnitudes and the unclipped ones once each level's are evened out.
double divergence(const Counts& counts, std::size_t kept, int levels) {
  // Outliers may be clipped to a level that nothing else reaches.
  constexpr double kCountOfEmptyBin = 1e-3;
  const double inside = total_of(std::span(counts).first(kept));
  const double outside = total_of(std::span(counts).subspan(kept));
  const auto level_count = static_cast<std::size_t>(levels);
  double sum = 0;
  for (std::size_t level = 0; level < level_count; ++level) {
    const std::size_t first = level * kept / level_count;
    const std::size_t end = (level + 1) * kept / level_count;
    const std::span<const double> members = std::span(counts).subspan(first, end - first);
    const auto filled = static_cast<double>(std::ranges::count_if(members, [](double count) { return count > 0; }));
    for (std::size_t bin = first; bin < end; ++bin) {
      const double actual = (counts[bin] + (bin + 1 == kept ? outside : 0)) / (inside + outside);
      if (actual == 0) continue;
      sum += actual * std::log(actual * inside / (filled > 0 ? total_of(members) / filled : kCountOfEmptyBin));
    }
  }
  return sum;
}

template <class Cost>
std::size_t cheapest(std::size_t least, const Cost& cost) {
  constexpr std::size_t kStride = 4;
  std::pair best{cost(kBins), kBins};
  for (std::size_t kept = kBins; kept >= least + kStride;) {
    kept -= kStride;
    if (const double next = cost(kept); next < best.first) best = {next, kept};
  }
  return best.second;
}

}  // namespace

double clipping_point(const Statistics& statistics, std::span<const double> reach, int levels,
                      const CalibrationOptions& options) {
  if (options.method == CalibrationMethod::MinMax) return 1;
  const Counts counts = merge_channels(statistics, reach);
  if (total_of(counts) == 0) return 1;
  std::size_t kept = 0;
  if (options.method == CalibrationMethod::Percentile) {
    kept = bins_holding(counts, options.percentile);
  } else if (options.method == CalibrationMethod::Entropy) {
    kept =
        cheapest(static_cast<std::size_t>(levels), [&](std::size_t bins) { return divergence(counts, bins, levels); });
  } else {
    kept = cheapest(1, [&](std::size_t bins) { return squared_error(counts, bins, levels); });
  }
  return static_cast<double>(kept) / kBins;
}

}  // namespace smelt::quantize
