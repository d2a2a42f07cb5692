#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Where a Concat lists all the slices of one tensor in order, lists that tensor instead, so that it can be written
/// in place.
void rejoin_slices(ir::Graph& graph);

}  // namespace smelt::passes
