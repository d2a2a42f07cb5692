#pragma once

#include <functional>
#include <map>

#include "ir/graph.hpp"
#include "passes/precision/pins.hpp"

namespace smelt::passes {

/// Whether the graph has a 16-bit product of its own. Its author has then chosen what stays in F32.
bool has_own_half_products(const ir::Graph& graph);

struct NarrowingRules {
  DType type = DType::F16;  ///< F16 or BF16.
  /// Whether an attention that the tensor cores take in `type` is taken with factors of another type too.
  std::function<bool(const ir::Node&, DType)> takes_attention;
  const Pins& pins;
  const std::map<std::string, int>& widened;  ///< As `backends::Settings` has them.
};

/// Stores the F32 activations of a fused graph in 16 bits, and hands anchors and attention their factors so. Arithmetic
/// inside a kernel stays F32, as do the tensors that docs/precision.md lists. A constant factor gets the new type but
/// keeps its F32 tensor, for the back end to convert. Each other narrowed value gets its `ir::Narrowing`.
void narrow_storage(ir::Graph& graph, const NarrowingRules& rules);

}  // namespace smelt::passes
