#pragma once

#include <vector>

#include "tools/compare/labels.hpp"

namespace smelt::tools {

struct AveragePrecision {
  double over_overlaps = 0;  ///< The mean for least overlaps of 0.5, 0.55, ... 0.95.
  double at_half = 0;
};

/// The mean over the classes that have a true box, by COCO's rules. Both lists go by image, in the same units.
AveragePrecision average_precision(const std::vector<Detections>& found,
                                   const std::vector<std::vector<TrueBox>>& truth);

}  // namespace smelt::tools
