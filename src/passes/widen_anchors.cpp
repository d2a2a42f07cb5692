#include "passes/widen_anchors.hpp"

#include <map>
#include <utility>

#include "base/small_float.hpp"
#include "ir/builder.hpp"

namespace smelt::passes {
namespace {

ir::ValueId widen(ir::Builder& builder, ir::ValueId value, const Widener& convert) {
  const Tensor* narrow = builder.graph().constant(value);
  if (narrow == nullptr) return builder.cast(value, DType::F32);
  Tensor wide(DType::F32, narrow->shape());
  convert(*narrow, wide);
  return builder.constant(std::move(wide));
}

}  // namespace

void widen_anchors(ir::Graph& graph, const Widener& convert) {
  ir::Builder builder(graph);
  std::map<ir::ValueId, ir::ValueId> widened;
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    if (node.anchor() == nullptr) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    builder.set_origins(node.origins);
    for (ir::ValueId& input : node.inputs) {
      if (!is_small_float(graph.dtype(input))) continue;
      if (!widened.contains(input)) widened[input] = widen(builder, input, convert);
      input = widened[input];
    }
    const ir::ValueId result = node.outputs[0];
    const bool is_narrow = is_small_float(graph.dtype(result));
    if (is_narrow) node.outputs[0] = graph.add_value({DType::F32, graph.shape(result)});
    graph.nodes.push_back(std::move(node));
    if (!is_narrow) continue;
    builder.cast(graph.nodes.back().outputs[0], graph.dtype(result));
    graph.nodes.back().outputs[0] = result;
  }
}

}  // namespace smelt::passes
