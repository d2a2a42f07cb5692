#include "quantize/ranges.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "quantize/clipping.hpp"
#include "quantize/weights.hpp"

namespace smelt::quantize {
namespace {

using Numbers = std::vector<double>;

/// For each input channel, the largest share of an output channel's range that its weights take.
Numbers weight_shares(const ir::Graph& graph, std::span<const ir::Node* const> readers, std::size_t channels) {
  constexpr double kLeastShare = 1.0 / 32;
  Numbers shares(channels, kLeastShare);
  for (const ir::Node* reader : readers) {
    const WeightWalk walk(graph, *reader);
    std::vector<float> peaks(walk.outputs(), std::numeric_limits<float>::min());
    walk.for_each([&](std::size_t, std::size_t out, std::size_t, std::span<const float> taps) {
      for (const float weight : taps) peaks[out] = std::max(peaks[out], std::abs(weight));
    });
    walk.for_each([&](std::size_t in, std::size_t out, std::size_t, std::span<const float> taps) {
      for (const float weight : taps) shares[in] = std::max<double>(shares[in], std::abs(weight) / peaks[out]);
    });
  }
  return shares;
}

/// The samples say little about the peak of a channel that seldom fires, so it gets the room of the widest ones.
void widen_sparse_channels(const Statistics& statistics, Numbers& widths) {
  // A bell curve's peak stays under this many times its root mean square, rectified or not.
  constexpr double kDenseCrest = 8;
  Numbers sorted = widths;
  std::ranges::sort(sorted);
  const double wide = sorted[(sorted.size() - 1) * 99 / 100];
  for (std::size_t c = 0; c < widths.size(); ++c) {
    const ChannelStatistics& seen = statistics.channels[c];
    const double peak = std::max(-seen.low, seen.high);
    const double power = seen.sum_of_squares / static_cast<double>(statistics.count);
    const double wanted = peak == 0 ? wide : widths[c] * peak * peak / (power * kDenseCrest * kDenseCrest);
    widths[c] = std::max({widths[c], std::min(wanted, wide), sorted.back() * 1e-6});
  }
}

/// Later values will pass the peak of a channel's few, which costs far more than coarser steps do. The peaks of the
/// whole tensor, `limit` apart, rest on all the channels' values.
void add_headroom(const Statistics& statistics, double limit, Numbers& widths) {
  const double factor = 1 + 2 / std::sqrt(std::sqrt(static_cast<double>(statistics.count)));
  for (double& width : widths) width = std::min(width * factor, limit);
}

/// The width that 8 bits are to span in each channel. What it evens out here, the weights take on.
Numbers smoothed(Numbers widths, const Numbers& shares, double strength) {
  Numbers result;
  double shortfall = 0;
  for (std::size_t c = 0; c < widths.size(); ++c) {
    result.push_back(std::pow(widths[c], strength) / std::pow(shares[c], 1 - strength));
    shortfall = std::max(shortfall, widths[c] / result[c]);
  }
  for (double& width : result) width *= shortfall;
  return result;
}

}  // namespace

Range choose_range(const ir::Graph& graph, std::span<const ir::Node* const> readers, const Group& group,
                   const Statistics& statistics, const CalibrationOptions& options) {
  Range range;
  double low = 0;
  double high = 0;
  for (const ChannelStatistics& seen : statistics.channels) {
    low = std::min<double>(low, seen.low);
    high = std::max<double>(high, seen.high);
    range.mean.push_back(static_cast<float>(seen.sum / static_cast<double>(statistics.count)));
  }
  range.peak = static_cast<float>(std::max(-low, high));
  // Nothing is known of a tensor that was all zeros.
  if (range.peak == 0) return {{-1}, {1}, 1, range.mean};

  const bool is_symmetric = low < 0 && !group.takes_offsets;
  std::vector<std::pair<double, double>> ends{is_symmetric ? std::pair<double, double>(-range.peak, range.peak)
                                                           : std::pair(low, high)};
  if (group.is_by_channel && options.smoothing > 0) {
    Numbers widths;
    for (const ChannelStatistics& seen : statistics.channels) {
      widths.push_back(is_symmetric ? 2.0 * std::max(-seen.low, seen.high) : static_cast<double>(seen.high) - seen.low);
    }
    widen_sparse_channels(statistics, widths);
    add_headroom(statistics, ends[0].second - ends[0].first, widths);
    widths = smoothed(widths, weight_shares(graph, readers, widths.size()), options.smoothing);
    ends.clear();
    for (std::size_t c = 0; c < widths.size(); ++c) {
      const ChannelStatistics& seen = statistics.channels[c];
      // The spare room is shared by both ends, but none goes beyond what any channel reached, as after a GELU.
      const double centred = (seen.low + seen.high - widths[c]) / 2;
      const double start = is_symmetric ? -widths[c] / 2 : std::max(std::min(centred, high - widths[c]), low);
      ends.emplace_back(start, start + widths[c]);
    }
  }

  Numbers reach;
  for (std::size_t c = 0; c < statistics.channels.size(); ++c) {
    const auto [start, end] = ends[ends.size() == 1 ? 0 : c];
    reach.push_back(std::max(-start, end));
  }
  const double clip = clipping_point(statistics, reach, -low < high / 8 && !is_symmetric ? 255 : 127, options);
  // Rounding may have moved an end just past 0, which every range must hold.
  for (std::size_t c = 0; c < ends.size(); ++c) {
    range.low.push_back(static_cast<float>(std::min(std::max(ends[c].first, -clip * reach[c]), 0.0)));
    range.high.push_back(static_cast<float>(std::max(std::min(ends[c].second, clip * reach[c]), 0.0)));
  }
  return range;
}

}  // namespace smelt::quantize
