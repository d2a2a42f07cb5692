#pragma once

#include <span>
#include <vector>

#include "compiler/quantize/calibration/statistics.hpp"
#include "ir/graph.hpp"

namespace smelt::quantize {

/// The width that 8 bits are to span in each channel, from the `least` that each needs. A wider channel is rounded more
/// coarsely, but its weights grow and are rounded more finely, until they coarsen the other weights of their output.
/// The widths make the noise in the results of `readers` least. With a `strength` of 1 the weights' noise counts for
/// nothing, and towards 0 for all.
std::vector<double> smoothed(const ir::Graph& graph, std::span<const ir::Node* const> readers,
                             const Statistics& statistics, const std::vector<double>& least, double strength);

}  // namespace smelt::quantize
