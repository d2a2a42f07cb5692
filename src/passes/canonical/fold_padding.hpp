#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Lets a Conv pad its input itself where a Map pads it with zeros.
void fold_padding(ir::Graph& graph);

}  // namespace smelt::passes
