#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Rewrites each Attention as two products with a softmax between them. The numbers are rounded as in a fused kernel:
/// the scores stay F32, and the weights take the factors' type before they are divided by their sum.
/// With `is_chosen`, the others stay.
void expand_attention(ir::Graph& graph, const std::function<bool(const ir::Node&)>& is_chosen = {});

}  // namespace smelt::passes
