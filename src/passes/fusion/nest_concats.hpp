#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Makes a Concat that starts with all the pieces of an earlier one take that one's result in their place. A growing
/// list of features, as in DenseNet, then lies in one buffer, and no piece is copied.
void nest_concats(ir::Graph& graph);

}  // namespace smelt::passes
