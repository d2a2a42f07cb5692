#include "passes/expand_anchors.hpp"

#include "base/fail.hpp"
#include "ir/body_builder.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;
using ir::Scalar;

struct Sum {
  ir::Shape reduced;
  Scalar term;
  Expr bias_position;
};

Sum matmul_sum(const ir::Graph& graph, const ir::Node& node, ir::BodyBuilder& b, const Index& at) {
  const Expr depth = graph.shape(node.inputs[0]).back();
  const Expr k = Expr::coord(static_cast<int>(at.size()), depth);
  Index left = at;
  left.back() = k;
  Index right(at.end() - graph.type(node.inputs[1]).rank(), at.end());
  right[right.size() - 2] = k;
  const Scalar a = b.load(node.inputs[0], left);
  return {{depth}, a * b.load(node.inputs[1], right), at.back()};
}

Sum conv_sum(const ir::Graph& graph, const ir::Node& node, ir::BodyBuilder& b, const Index& at) {
  const auto& conv = std::get<ir::Conv>(node.primitive);
  const ir::Shape& input = graph.shape(node.inputs[0]);
  const Expr group_inputs = input[1] / conv.groups;
  const Expr group_outputs = graph.shape(node.outputs.front())[1] / conv.groups;
  ir::Shape reduced(graph.shape(node.inputs[1]).begin() + 2, graph.shape(node.inputs[1]).end());
  reduced.push_back(group_inputs);
  const Index taps = ir::coords_of(reduced, static_cast<int>(at.size()));

  Index source{at[0], at[1] / group_outputs * group_inputs + taps.back()};
  Index weight = conv.transposed ? Index{source[1], at[1] % group_outputs} : Index{at[1], taps.back()};
  Scalar inside = b.boolean(true);
  for (std::size_t axis = 0; axis < conv.strides.size(); ++axis) {
    const Expr shift = taps[axis] * conv.dilations[axis] - conv.pads[axis];
    Expr position = at[axis + 2] * conv.strides[axis] + shift;
    if (conv.transposed) {
      position = (at[axis + 2] - shift) / conv.strides[axis];
      inside = inside & b.non_negative(-((at[axis + 2] - shift) % conv.strides[axis]));
    }
    inside = inside & b.in_range(position, input[axis + 2]);
    source.push_back(position);
    weight.push_back(taps[axis]);
  }
  const Scalar x = b.load(node.inputs[0], source, inside);
  return {reduced, x * b.load(node.inputs[1], weight), at[1]};
}

}  // namespace

void expand_anchors(ir::Graph& graph, const std::function<bool(const ir::Graph&, const ir::Node&)>& wanted) {
  for (ir::Node& node : graph.nodes) {
    if (node.anchor() == nullptr || !wanted(graph, node)) continue;
    ensure(node.anchor()->epilogue.empty(), "anchors are expanded before they gain epilogues");
    ir::BodyBuilder builder(graph);
    const Index at = ir::coords_of(graph.shape(node.outputs.front()));
    Sum sum =
        node.as<ir::Conv>() != nullptr ? conv_sum(graph, node, builder, at) : matmul_sum(graph, node, builder, at);
    Scalar result = apply(ir::Op::ReduceSum, sum.term);
    if (node.anchor()->has_bias) result = result + builder.load(node.inputs[2], {sum.bias_position});
    auto [body, operands] = builder.finish(result);
    node.primitive = ir::Map{std::move(body), std::move(sum.reduced)};
    node.inputs = std::move(operands);
  }
}

}  // namespace smelt::passes
