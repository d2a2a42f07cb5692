#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Turns a Concat of a few pieces that lies wholly between Maps into a Map, so that they can all fuse. A roll or a
/// rotary embedding then takes one kernel, where strided writes would take one for each piece.
void dissolve_concats(ir::Graph& graph);

/// Likewise, once Maps have fused, for a small Concat that one Map computes from, whatever its pieces' arithmetic.
void dissolve_small_concats(ir::Graph& graph);

}  // namespace smelt::passes
