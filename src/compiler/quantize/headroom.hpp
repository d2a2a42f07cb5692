#pragma once

#include <vector>

#include "compiler/quantize/calibration/statistics.hpp"

namespace smelt::quantize {

/// Later values will pass the peak of a channel's few, which costs far more than coarser steps do. This widens the
/// `widths` that the samples spanned in each channel. `whole` is what they spanned in all together.
std::vector<double> with_room(std::vector<double> widths, double whole, const Statistics& statistics,
                              bool is_feature_map);

}  // namespace smelt::quantize
