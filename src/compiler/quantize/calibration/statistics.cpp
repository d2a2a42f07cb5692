#include "compiler/quantize/calibration/statistics.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace smelt::quantize {
namespace {

// A float's exponent and four bits of its fraction: 16 bins an octave.
constexpr unsigned kDroppedBits = 19;

int bin_of(float magnitude) { return static_cast<int>(std::bit_cast<std::uint32_t>(magnitude) >> kDroppedBits); }

/// Calls `visit(channel, elements)` for each run of one channel's elements.
template <class Visit>
void for_each_run(const Tensor& tensor, int axis, const Visit& visit) {
  const Dims& shape = tensor.shape();
  const auto channels = static_cast<std::size_t>(shape[static_cast<std::size_t>(axis)]);
  const auto length = static_cast<std::size_t>(element_count(Dims(shape.begin() + axis + 1, shape.end())));
  for (std::span<const float> rest = tensor.elements<const float>(); !rest.empty();) {
    for (std::size_t channel = 0; channel < channels; ++channel, rest = rest.subspan(length)) {
      visit(channel, rest.first(length));
    }
  }
}

}  // namespace

void Histogram::reach(float magnitude) {
  const int rise = bin_of(magnitude) - (first_ + kBins - 1);
  if (rise <= 0) return;
  const auto kept = counts_.begin() + std::min(rise + 1, kBins);
  counts_[0] = std::accumulate(counts_.begin(), kept, std::uint64_t{0});
  std::fill(std::copy(kept, counts_.end(), counts_.begin() + 1), counts_.end(), 0);
  first_ += rise;
}

void Histogram::add(float magnitude) {
  counts_[static_cast<std::size_t>(std::max(bin_of(magnitude) - first_, 0))] += magnitude > 0 ? 1 : 0;
}

double Histogram::edge(int bin) const {
  return bin == 0 ? 0 : std::bit_cast<float>(static_cast<std::uint32_t>(first_ + bin) << kDroppedBits);
}

bool Statistics::add(const Tensor& tensor) {
  if (tensor.element_count() == 0) return true;
  const std::int64_t width = tensor.shape()[static_cast<std::size_t>(axis)];
  channels.resize(static_cast<std::size_t>(width));
  const std::int64_t positions = tensor.element_count() / width;
  count += positions;
  ++samples;
  const std::vector<ChannelStatistics> before = channels;
  for_each_run(tensor, axis, [&](std::size_t channel, std::span<const float> run) {
    ChannelStatistics seen = channels[channel];
    for (const float value : run) {
      seen.low = std::min(seen.low, value);
      seen.high = std::max(seen.high, value);
      seen.sum += value;
      seen.sum_of_squares += static_cast<double>(value) * value;
      seen.nonzero += value != 0 ? 1 : 0;
    }
    channels[channel] = seen;
  });
  if (!std::ranges::all_of(channels, [](const ChannelStatistics& seen) { return std::isfinite(seen.sum); }))
    return false;
  for (std::size_t c = 0; c < channels.size(); ++c) {
    channels[c].sum_of_squared_means += std::pow(channels[c].sum - before[c].sum, 2) / static_cast<double>(positions);
  }
  if (!has_histograms) return true;
  histograms.resize(channels.size());
  for (std::size_t c = 0; c < channels.size(); ++c)
    histograms[c].reach(std::max(std::abs(channels[c].low), channels[c].high));
  for_each_run(tensor, axis, [&](std::size_t channel, std::span<const float> run) {
    for (const float value : run) histograms[channel].add(std::abs(value));
  });
  return true;
}

double Statistics::redundancy(std::size_t channel) const {
  const ChannelStatistics& seen = channels[channel];
  const auto values = static_cast<double>(count);
  const double of_the_mean = seen.sum * seen.sum / values;
  const double variance = (seen.sum_of_squares - of_the_mean) / values;
  if (samples < 2 || !(variance > 0)) return 1;
  const double between_samples = (seen.sum_of_squared_means - of_the_mean) / static_cast<double>(samples - 1);
  return std::clamp(between_samples / variance, 1.0, values / static_cast<double>(samples));
}

}  // namespace smelt::quantize
