#pragma once

#include <functional>

#include "ir/graph.hpp"
#include "passes/precision/pins.hpp"

namespace smelt::passes {

/// Whether a back end has a kernel for attention on this type, with these sizes of key and value heads, and this many
/// scores.
using AttentionRule =
    std::function<bool(DType, const ir::Expr& key_size, const ir::Expr& value_size, const ir::Expr& scores)>;

/// Replaces each MatMul, elementwise step, softmax and MatMul by an Attention. Elementwise Maps must be inlined first.
/// Pinned products stay as they are.
void match_attention(ir::Graph& graph, const AttentionRule& takes, const Pins& pins);

}  // namespace smelt::passes
