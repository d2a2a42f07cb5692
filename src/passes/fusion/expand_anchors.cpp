#include "passes/fusion/expand_anchors.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "passes/analysis/contraction.hpp"

namespace smelt::passes {

namespace {

ir::Scalar term_of(ir::BodyBuilder& builder, ir::Graph& graph, const ir::Node& anchor, const ir::Index& at,
                   const ir::Index& summed) {
  const ir::Scalar left = load_factor(builder, graph, anchor, 0, at, summed);
  ir::Scalar product = left * load_factor(builder, graph, anchor, 1, at, summed);
  const auto* conv = anchor.as<ir::Conv>();
  if (conv != nullptr && conv->transposed && !has_finite_weights(graph, anchor))
    product = select(takes_part(builder, graph, anchor, at, summed), product, like(product, 0));

  if (conv == nullptr || !conv->weight_kinds) return product;
  const ir::ValueId kinds = graph.add_constant(*conv->weight_kinds);
  const ir::Scalar kind = builder.load(kinds, weight_index(graph, anchor, at, summed));
  const auto is = [&](ir::WeightKind wanted) { return equal(kind, like(kind, static_cast<int>(wanted))); };
  const ir::Scalar cancels = is(ir::WeightKind::Mixed) & equal(apply(ir::Op::Abs, left), like(left, HUGE_VAL));
  return select(is(ir::WeightKind::Filler), like(product, 0), select(cancels, like(product, NAN), product));
}

}  // namespace

void expand_anchors(ir::Graph& graph, const std::function<bool(const ir::Graph&, const ir::Node&)>& wanted) {
  for (ir::Node& node : graph.nodes) {
    if (node.anchor() == nullptr || !wanted(graph, node)) continue;
    ensure(node.anchor()->epilogue.empty(), "anchors are expanded before they gain epilogues");
    ir::BodyBuilder builder(graph);
    const ir::Index at = ir::coords_of(graph.shape(node.outputs.front()));
    ir::Shape extents = summed_extents(graph, node);
    const ir::Index summed = ir::coords_of(extents, static_cast<int>(at.size()));
    ir::Scalar result = apply(ir::Op::ReduceSum, term_of(builder, graph, node, at, summed));
    if (node.anchor()->has_bias) result = result + builder.load(node.inputs[2], {at[bias_axis(graph, node)]});
    auto [body, operands] = builder.finish(result);
    node.primitive = ir::Map{std::move(body), std::move(extents)};
    node.inputs = std::move(operands);
  }
}

}  // namespace smelt::passes
