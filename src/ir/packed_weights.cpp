#include "ir/packed_weights.hpp"

#include <algorithm>

namespace smelt::ir {
namespace {

Scalar weight_at(BodyBuilder& b, const Graph& graph, const PackedWeights& weights, const Index& at) {
  const std::int64_t block_size = weights.block_size(graph);
  const Index block{at[1], at[0] / block_size};
  Scalar code = b.load(weights.codes, {block[0], block[1], at[0] % block_size / (8 / weights.bits)});
  if (weights.bits == 4) code = apply(Op::ShiftRight, code, b.index(at[0] % 2 * 4)) & b.integer(15);
  const Scalar scale = b.load(weights.scales, block);
  const Scalar zero = weights.zero_points ? b.load(*weights.zero_points, block) : b.integer(1 << (weights.bits - 1));
  return (cast(code, DType::F32) - cast(zero, DType::F32)) * cast(scale, DType::F32);
}

}  // namespace

ValueId unpack(Builder& builder, const PackedWeights& weights, const Expr& depth, DType dtype) {
  return builder.map(dtype, {depth, builder.shape(weights.codes)[0]},
                     [&](BodyBuilder& b, const Index& at) { return weight_at(b, builder.graph(), weights, at); });
}

std::optional<PackedWeights> packed_weights_of(const Graph& graph, const Node& node) {
  const auto is_constant = [&](ValueId value) { return graph.constant(value) != nullptr; };
  if (node.as<Map>() == nullptr || node.inputs.size() < 2 || node.inputs.size() > 3 || node.outputs.size() != 1 ||
      !std::ranges::all_of(node.inputs, is_constant)) {
    return std::nullopt;
  }
  PackedWeights weights{node.inputs.front(), node.inputs.back()};
  if (node.inputs.size() == 3) weights.zero_points = node.inputs[1];
  const Shape& codes = graph.shape(weights.codes);
  const Shape& shape = graph.shape(node.outputs[0]);
  if (codes.size() != 3 || product(codes) == 0 || graph.dtype(weights.codes) != DType::U8 || shape.size() != 2 ||
      shape[1] != codes[0]) {
    return std::nullopt;
  }
  const Shape blocks{codes[0], codes[1]};
  if (graph.shape(weights.scales) != blocks || register_type(graph.dtype(weights.scales)) != DType::F32 ||
      (weights.zero_points && graph.type(*weights.zero_points) != Type{DType::U8, blocks})) {
    return std::nullopt;
  }
  for (const int bits : {4, 8}) {
    weights.bits = bits;
    if (ceil_div(shape[0], weights.block_size(graph)) != codes[1]) continue;
    BodyBuilder b(graph);
    const auto [body, operands] = b.finish(weight_at(b, graph, weights, coords_of(shape)));
    if (body == *node.body() && operands == node.inputs) return weights;
  }
  return std::nullopt;
}

}  // namespace smelt::ir
