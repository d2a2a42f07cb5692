#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Drops the nodes that no output, Require or needed symbol depends on, and the captures that no region reads, and
/// releases the constants that are left unused. Values keep their numbers.
void remove_dead_code(ir::Graph& graph);

}  // namespace smelt::passes
