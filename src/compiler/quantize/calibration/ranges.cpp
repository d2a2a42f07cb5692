#include "compiler/quantize/calibration/ranges.hpp"

#include <algorithm>

#include "compiler/quantize/calibration/clipping.hpp"
#include "compiler/quantize/headroom.hpp"
#include "compiler/quantize/smoothquant.hpp"

namespace smelt::quantize {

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
    std::vector<double> widths;
    for (const ChannelStatistics& seen : statistics.channels) {
      widths.push_back(is_symmetric ? 2.0 * std::max(-seen.low, seen.high) : static_cast<double>(seen.high) - seen.low);
    }
    const bool is_feature_map =
        std::ranges::all_of(readers, [](const ir::Node* reader) { return reader->as<ir::Conv>() != nullptr; });
    widths = with_room(widths, ends[0].second - ends[0].first, statistics, is_feature_map);
    widths = smoothed(graph, readers, statistics, widths, options.smoothing);
    ends.clear();
    for (std::size_t c = 0; c < widths.size(); ++c) {
      const ChannelStatistics& seen = statistics.channels[c];
      // The spare room is shared by both ends, but none goes beyond what any channel reached, as after a GELU.
      const double centred = (seen.low + seen.high - widths[c]) / 2;
      const double start = is_symmetric ? -widths[c] / 2 : std::max(std::min(centred, high - widths[c]), low);
      ends.emplace_back(start, start + widths[c]);
    }
  }

  std::vector<double> reach;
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
