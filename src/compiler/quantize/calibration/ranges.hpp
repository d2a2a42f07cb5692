#pragma once

#include <span>

#include "compiler/quantize/calibration/calibration.hpp"
#include "compiler/quantize/calibration/statistics.hpp"
#include "compiler/quantize/placement.hpp"
#include "smelt/options.hpp"

namespace smelt::quantize {

/// A tensor's range from its statistics, smoothed against the weights of its `readers` and clipped as `options` say.
Range choose_range(const ir::Graph& graph, std::span<const ir::Node* const> readers, const Group& group,
                   const Statistics& statistics, const CalibrationOptions& options);

}  // namespace smelt::quantize
