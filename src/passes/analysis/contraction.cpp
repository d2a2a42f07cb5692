#include "passes/analysis/contraction.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;

Index matmul_index(int slot, int rank, const Index& at, const Expr& k) {
  Index index(at.end() - rank, at.end());
  index[index.size() - (slot == 0 ? 1 : 2)] = k;
  return index;
}

}  // namespace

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

  const ir::Shape& input = graph.shape(anchor.inputs[0]);
  const Expr group_outputs = graph.shape(anchor.outputs.front())[1] / conv->groups;
  const Expr channel = at[1] / group_outputs * (input[1] / conv->groups) + summed.back();
  if (slot == 1) {
    Index weight = conv->transposed ? Index{channel, at[1] % group_outputs} : Index{at[1], summed.back()};
    weight.insert(weight.end(), summed.begin(), summed.end() - 1);
    return builder.load(tensor, weight);
  }
  Index source{at[0], channel};
  ir::Scalar inside = builder.boolean(true);
  for (std::size_t axis = 0; axis < conv->strides.size(); ++axis) {
    const Expr shift = summed[axis] * conv->dilations[axis] - conv->pads[axis];
    Expr position = at[axis + 2] * conv->strides[axis] + shift;
    if (conv->transposed) {
      position = (at[axis + 2] - shift) / conv->strides[axis];
      inside = inside & builder.non_negative(-((at[axis + 2] - shift) % conv->strides[axis]));
    }
    inside = inside & builder.in_range(position, input[axis + 2]);
    source.push_back(position);
  }
  return builder.load(tensor, source, inside);
}

std::size_t bias_axis(const ir::Graph& graph, const ir::Node& anchor) {
  return anchor.as<ir::Conv>() != nullptr ? 1 : graph.shape(anchor.outputs.front()).size() - 1;
}

}  // namespace smelt::passes
