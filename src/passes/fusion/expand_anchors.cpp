#include "passes/fusion/expand_anchors.hpp"

#include "base/fail.hpp"
#include "passes/analysis/contraction.hpp"

namespace smelt::passes {

void expand_anchors(ir::Graph& graph, const std::function<bool(const ir::Graph&, const ir::Node&)>& wanted) {
  for (ir::Node& node : graph.nodes) {
    if (node.anchor() == nullptr || !wanted(graph, node)) continue;
    ensure(node.anchor()->epilogue.empty(), "anchors are expanded before they gain epilogues");
    ir::BodyBuilder builder(graph);
    const ir::Index at = ir::coords_of(graph.shape(node.outputs.front()));
    ir::Shape extents = summed_extents(graph, node);
    const ir::Index summed = ir::coords_of(extents, static_cast<int>(at.size()));
    const ir::Scalar left = load_factor(builder, graph, node, 0, at, summed);
    ir::Scalar result = apply(ir::Op::ReduceSum, left * load_factor(builder, graph, node, 1, at, summed));
    if (node.anchor()->has_bias) result = result + builder.load(node.inputs[2], {at[bias_axis(graph, node)]});
    auto [body, operands] = builder.finish(result);
    node.primitive = ir::Map{std::move(body), std::move(extents)};
    node.inputs = std::move(operands);
  }
}

}  // namespace smelt::passes
