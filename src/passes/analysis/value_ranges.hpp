#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "passes/analysis/range.hpp"

namespace smelt::passes {

/// The plausible range of each value of a graph.
std::vector<Range> estimate_ranges(const ir::Graph& graph);

/// Whether F16 or BF16 holds such numbers, with room to spare and without their fading into denormals.
bool fits(const Range& range, DType narrow);

}  // namespace smelt::passes
