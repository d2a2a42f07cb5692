#include "backends/cpu/emulation.hpp"

#include "backends/cpu/simd/conversions.hpp"
#include "backends/cuda/prepare.hpp"
#include "passes/expand_attention.hpp"
#include "passes/precision_name.hpp"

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

bool emulates(const BuildOptions& options) {
  return options.emulate && options.precision != Precision::Fp32 && options.precision != Precision::Tf32;
}

ProductPrecisions take_gpu_plan(ir::Graph& graph, const Settings& settings) {
  cuda::Compilation compilation{cuda::target_named("sm_90"), settings.options.precision, {settings.hints}};
  compilation.pins = passes::Pins(settings.options.fp32_nodes);
  cuda::plan_arithmetic(compilation, graph);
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
