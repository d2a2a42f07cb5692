#include "passes/conv/merge_summed_convs.hpp"

#include <algorithm>
#include <array>

#include "passes/origins.hpp"
#include "passes/precision/narrow_weights.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

bool is_plain_sum(const ir::Graph& graph, const Node& node) {
  if (node.as<ir::Map>() == nullptr || node.inputs.size() != 2 || node.body()->result() != 2) return false;
  const ir::Type& type = graph.type(node.outputs.front());
  const auto is_whole = [&](const ir::Instruction& load) {
    return load.op == ir::Op::Load && load.args.empty() && load.index == ir::coords_of(type.shape) &&
           graph.type(node.inputs[static_cast<std::size_t>(load.operand)]) == type;
  };
  const ir::Body& body = *node.body();
  return type.dtype == DType::F32 && is_whole(body[0]) && is_whole(body[1]) && body[2].op == ir::Op::Add;
}

// The pixels that a strided convolution reads.
ValueId pixels_of(ir::Builder& builder, const Node& node) {
  const Dims& strides = node.as<ir::Conv>()->strides;
  ir::Shape shape = builder.shape(node.outputs.front());
  shape[1] = builder.shape(node.inputs[0])[1];
  if (shape == builder.shape(node.inputs[0])) return node.inputs[0];
  return builder.move(node.inputs[0], shape, [&](ir::Index at) {
    for (std::size_t axis = 0; axis < strides.size(); ++axis) at[axis + 2] *= strides[axis];
    return at;
  });
}

}  // namespace

bool has_plain_filter(const ir::Graph& graph, const Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->transposed || conv->groups != 1 || conv->weight_kinds) return false;
  const auto is_fixed = [&](ValueId value) { return graph.constant(value) && graph.dtype(value) == DType::F32; };
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed);
}

bool is_pointwise(const ir::Graph& graph, const Node& node) {
  if (!has_plain_filter(graph, node) || !node.body()->empty()) return false;
  const auto* conv = node.as<ir::Conv>();
  const Dims& filter = graph.constant(node.inputs[1])->shape();
  for (std::size_t axis = 0; axis < conv->strides.size(); ++axis) {
    const ir::Expr reads = (graph.shape(node.inputs[0])[axis + 2] - 1) / conv->strides[axis] + 1;
    if (filter[axis + 2] != 1 || conv->pads[axis] != 0 || graph.shape(node.outputs.front())[axis + 2] != reads) {
      return false;
    }
  }
  return filter[1] > 0 && filter[1] % 8 == 0;
}

std::optional<std::array<int, 2>> summed_convs(const ir::Graph& graph, const ir::UseIndex& uses,
                                               std::span<const Node> nodes, const Node& sum) {
  if (!is_plain_sum(graph, sum)) return std::nullopt;
  for (const ValueId input : sum.inputs) {
    if (uses.producer(input) < 0 || uses.sole_user(input) < 0) return std::nullopt;
    const Node& term = nodes[static_cast<std::size_t>(uses.producer(input))];
    // An input that must be copied into the join should be smaller than the term that is saved.
    if (!is_pointwise(graph, term) || graph.constant(term.inputs[1])->shape()[1] >= graph.shape(input)[1].constant()) {
      return std::nullopt;
    }
  }
  return std::array{uses.producer(sum.inputs[0]), uses.producer(sum.inputs[1])};
}

Node joined_conv(ir::Builder& builder, const Node& first, const Node& second) {
  ir::Graph& graph = builder.graph();
  Dims shape = graph.constant(first.inputs[1])->shape();
  shape[1] += graph.constant(second.inputs[1])->shape()[1];
  Tensor weights(DType::F32, shape);
  Tensor bias(DType::F32, {shape[0]});
  const std::array filters{widened_constant(graph, first.inputs[1]), widened_constant(graph, second.inputs[1])};
  auto to = weights.elements<float>().begin();
  for (std::size_t row = 0; row < static_cast<std::size_t>(shape[0]); ++row) {
    float& sum = bias.elements<float>()[row] = 0;
    for (const Node* term : {&first, &second}) {
      const Tensor& own = filters[term == &first ? 0 : 1];
      const auto depth = static_cast<std::size_t>(own.shape()[1]);
      to = std::ranges::copy(own.elements<const float>().subspan(row * depth, depth), to).out;
      if (term->anchor()->has_bias) sum += graph.constant(term->inputs[2])->elements<const float>()[row];
    }
  }
  ir::Conv conv = *first.as<ir::Conv>();
  conv.has_bias = true;
  std::ranges::fill(conv.strides, 1);
  const ValueId joined = builder.concat({pixels_of(builder, first), pixels_of(builder, second)}, 1);
  Node node{.primitive = conv, .inputs = {joined, builder.constant(weights), builder.constant(bias)}};
  for (const Node* term : {&first, &second}) add_origins(node, *term);
  return node;
}

void merge_summed_convs(ir::Graph& graph, const std::function<bool(const ir::Shape&)>& wanted) {
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& sum) -> std::optional<ValueId> {
    const auto terms = summed_convs(graph, uses, nodes, sum);
    if (!terms || !wanted(graph.shape(sum.outputs.front()))) return std::nullopt;
    const auto [first, second] = *terms;
    const Node conv =
        joined_conv(builder, nodes[static_cast<std::size_t>(first)], nodes[static_cast<std::size_t>(second)]);
    const ValueId result = builder.add(conv.primitive, conv.inputs, ir::Type(graph.type(sum.outputs.front())));
    add_origins(graph.nodes.back(), conv);
    return result;
  });
}

}  // namespace smelt::passes
