#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Computes a Map that is the same all along some axes, such as an attention mask, only once along them.
void shrink_broadcasts(ir::Graph& graph);

}  // namespace smelt::passes
