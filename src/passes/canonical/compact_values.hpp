#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Drops the values that nothing mentions, and renumbers the rest.
void compact_values(ir::Graph& graph);

}  // namespace smelt::passes
