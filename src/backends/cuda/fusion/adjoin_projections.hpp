#pragma once

#include "ir/graph.hpp"

namespace smelt::backends::cuda {

/// Moves the Maps that lie between a product and its attention, such as those of a mask, ahead of the product. Only
/// neighbours can be chained.
void adjoin_projections(ir::Graph& graph);

}  // namespace smelt::backends::cuda
