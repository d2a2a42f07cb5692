#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Makes a sum along the axis on which equal pieces were joined take each piece in turn, and compute it on the way.
/// Deformable attention, which weighs the samples of several levels, so stores none of them.
void sum_by_pieces(ir::Graph& graph);

}  // namespace smelt::passes
