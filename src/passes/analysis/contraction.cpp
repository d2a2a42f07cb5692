#include "passes/analysis/contraction.hpp"

#include "reference/primitives.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;

Index matmul_index(int slot, int rank, const Index& at, const Expr& k) {
  Index index(at.end() - rank, at.end());
  index[index.size() - (slot == 0 ? 1 : 2)] = k;
  return index;
}

Expr input_channel(const ir::Graph& graph, const ir::Node& conv, const Index& at, const Index& summed) {
  const std::int64_t groups = conv.as<ir::Conv>()->groups;
  return at[1] / (graph.shape(conv.outputs.front())[1] / groups) * (graph.shape(conv.inputs[0])[1] / groups) +
         summed.back();
}

struct InputPlace {
  Index index;
  ir::Scalar is_inside;
};

InputPlace input_place(ir::BodyBuilder& builder, const ir::Graph& graph, const ir::Node& node, const Index& at,
                       const Index& summed) {
  const auto& conv = std::get<ir::Conv>(node.primitive);
  Index source{at[0], input_channel(graph, node, at, summed)};
  ir::Scalar inside = builder.boolean(true);
  for (std::size_t axis = 0; axis < conv.strides.size(); ++axis) {
    const Expr shift = summed[axis] * conv.dilations[axis] - conv.pads[axis];
    Expr position = at[axis + 2] * conv.strides[axis] + shift;
    if (conv.transposed) {
      position = (at[axis + 2] - shift) / conv.strides[axis];
      inside = inside & builder.non_negative(-((at[axis + 2] - shift) % conv.strides[axis]));
    }
    inside = inside & builder.in_range(position, graph.shape(node.inputs[0])[axis + 2]);
    source.push_back(position);
  }
  return {source, inside};
}

}  // namespace

Index weight_index(const ir::Graph& graph, const ir::Node& conv, const Index& at, const Index& summed) {
  Index weight{at[1], summed.back()};
  if (const auto* own = conv.as<ir::Conv>(); own->transposed)
    weight = {input_channel(graph, conv, at, summed), at[1] % (graph.shape(conv.outputs.front())[1] / own->groups)};
  weight.insert(weight.end(), summed.begin(), summed.end() - 1);
  return weight;
}

ir::Shape summed_extents(const ir::Graph& graph, const ir::Node& anchor) {
  const ir::Shape& input = graph.shape(anchor.inputs[0]);
  const auto* conv = anchor.as<ir::Conv>();
  if (conv == nullptr) return {input.back()};
  ir::Shape extents(graph.shape(anchor.inputs[1]).begin() + 2, graph.shape(anchor.inputs[1]).end());
  extents.push_back(input[1] / conv->groups);
  return extents;
}

ir::Scalar load_factor(ir::BodyBuilder& builder, const ir::Graph& graph, const ir::Node& anchor, int slot,
                       const Index& at, const Index& summed) {
  const ir::ValueId tensor = anchor.inputs[static_cast<std::size_t>(slot)];
  const auto* conv = anchor.as<ir::Conv>();
  if (conv == nullptr) return builder.load(tensor, matmul_index(slot, graph.type(tensor).rank(), at, summed.front()));

  if (slot == 1) return builder.load(tensor, weight_index(graph, anchor, at, summed));
  const InputPlace place = input_place(builder, graph, anchor, at, summed);
  return builder.load(tensor, place.index, place.is_inside);
}

bool has_finite_weights(const ir::Graph& graph, const ir::Node& anchor) {
  const Tensor* weights = graph.constant(anchor.inputs[1]);
  return weights != nullptr && reference::is_finite(*weights);
}

ir::Scalar takes_part(ir::BodyBuilder& builder, const ir::Graph& graph, const ir::Node& anchor, const Index& at,
                      const Index& summed) {
  const auto* conv = anchor.as<ir::Conv>();
  return conv != nullptr && conv->transposed ? input_place(builder, graph, anchor, at, summed).is_inside
                                             : builder.boolean(true);
}

std::size_t bias_axis(const ir::Graph& graph, const ir::Node& anchor) {
  return anchor.as<ir::Conv>() != nullptr ? 1 : graph.shape(anchor.outputs.front()).size() - 1;
}

}  // namespace smelt::passes
