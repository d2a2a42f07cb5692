#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Shares out values of more than `widest` elements among several attentions, each of which works the scores out again.
/// A kernel holds its results in registers.
void split_values(ir::Graph& graph, std::int64_t widest);

}  // namespace smelt::passes
