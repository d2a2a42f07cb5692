#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "passes/analysis/range.hpp"

namespace smelt::passes {

/// By value, whether it has a channel that fades below FP16's normal numbers and that a later constant magnifies.
/// Trained networks have many faint channels, but those are dead, and nothing magnifies them.
std::vector<bool> find_magnified_faint_channels(const ir::Graph& graph, const std::vector<Range>& ranges);

}  // namespace smelt::passes
