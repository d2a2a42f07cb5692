#pragma once

#include <span>

#include "compiler/quantize/calibration/statistics.hpp"
#include "smelt/options.hpp"

namespace smelt::quantize {

/// The share of its `reach` at which the method clips each channel's magnitudes, when `levels` steps are to cover them.
double clipping_point(const Statistics& statistics, std::span<const double> reach, int levels,
                      const CalibrationOptions& options);

}  // namespace smelt::quantize
