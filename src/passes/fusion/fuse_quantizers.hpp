#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Moves each Map that only quantises a tensor into the Attention or the Map that makes it. A Map then has two outputs,
/// which no pass but the choice of layouts understands.
void fuse_quantizers(ir::Graph& graph);

}  // namespace smelt::passes
