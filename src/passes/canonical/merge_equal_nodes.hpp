#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Keeps one of each set of equal computations or small constants, and drops Maps that only copy their input.
void merge_equal_nodes(ir::Graph& graph);

}  // namespace smelt::passes
