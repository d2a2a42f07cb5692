#pragma once

#include "ir/graph.hpp"
#include "passes/precision/pins.hpp"

namespace smelt::passes {

/// Whether the graph has a 16-bit product of its own. Its author has then chosen what stays in F32.
bool has_own_half_products(const ir::Graph& graph);

struct Narrowing {
  DType type = DType::F16;  ///< F16 or BF16.
  /// For an attention whose factors are beyond the range of `type`: it was matched for factors of that size.
  DType wide_attention_type = DType::BF16;
};

/// Stores the F32 activations of a fused graph in 16 bits, and hands anchors and attention their factors so. Arithmetic
/// inside a kernel stays F32, as do the tensors that docs/precision.md lists. A constant factor gets the new type but
/// keeps its F32 tensor, for the back end to convert.
void narrow_storage(ir::Graph& graph, const Narrowing& narrowing, const Pins& pins);

}  // namespace smelt::passes
