#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Joins MatMuls of one input with constant weights and like epilogues, such as those of Q, K and V, if only views read
/// their results.
void merge_projections(ir::Graph& graph);

}  // namespace smelt::passes
