#include "backends/cpu/emulation.hpp"

#include "backends/cpu/simd/conversions.hpp"
#include "passes/analysis/precision_name.hpp"
#include "passes/fusion/expand_attention.hpp"

namespace smelt::backends::cpu {
namespace {

// A GPU rounds these as it uploads them.
void round_weights(ir::Graph& graph) {
  for (ir::ValueInfo& value : graph.values) {
    if (!value.constant || value.constant->dtype() == value.type.dtype) continue;
    const Tensor narrow(value.type.dtype, value.constant->shape());
    conversions_of(narrow.dtype())
        .from_floats(narrow.data(), value.constant->elements<const float>().data(), narrow.element_count());
    value.constant = narrow;
  }
}

}  // namespace

ProductPrecisions take_gpu_plan(ir::Graph& graph, const Settings& settings) {
  settings.emulated_gpu(graph);
  ProductPrecisions precisions;
  for (const ir::Node& node : graph.nodes) {
    if (node.anchor() != nullptr || node.as<ir::Attention>() != nullptr) {
      precisions[node.origins] = passes::precision_name(graph, node);
    }
  }
  round_weights(graph);
  passes::expand_attention(graph);
  return precisions;
}

}  // namespace smelt::backends::cpu
