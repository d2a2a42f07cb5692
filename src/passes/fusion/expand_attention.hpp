#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Rewrites each Attention as two products with a softmax between them. The numbers are rounded as in a fused kernel:
/// the scores stay F32, and the weights take the factors' type before they are divided by their sum.
void expand_attention(ir::Graph& graph);

}  // namespace smelt::passes
