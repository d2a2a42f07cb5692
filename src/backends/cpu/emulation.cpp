#include "backends/cpu/emulation.hpp"

#include "backends/cpu/simd/conversions.hpp"
#include "passes/analysis/precision_name.hpp"
#include "passes/fusion/expand_attention.hpp"
#include "passes/manager.hpp"
#include "passes/precision/overflow.hpp"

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

void Emulation::raise_overflow(const Error& failure) const {
  for (const auto& [message, tensor] : watched) {
    if (std::string_view(failure.what()).ends_with(message)) throw Overflow({tensor});
  }
}

Emulation take_gpu_plan(ir::Graph& graph, const Settings& settings) {
  settings.emulated_gpu(graph);
  Emulation emulation;
  for (const ir::Node& node : graph.nodes) {
    if (node.anchor() != nullptr || node.as<ir::Attention>() != nullptr) {
      emulation.precisions[node.origins] = passes::precision_name(graph, node);
    }
  }
  passes::run_pipeline(
      "emulation", graph,
      {
          {"round-weights", round_weights},
          {"expand-attention", [](ir::Graph& g) { passes::expand_attention(g); }},
          {"add-overflow-checks", [&](ir::Graph& g) { emulation.watched = passes::add_overflow_checks(g); }},
      });
  return emulation;
}

}  // namespace smelt::backends::cpu
