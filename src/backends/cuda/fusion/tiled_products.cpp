#include "backends/cuda/fusion/tiled_products.hpp"

#include <algorithm>

#include "backends/cuda/ops/gemv/gemv.hpp"
#include "reference/primitives.hpp"

namespace smelt::backends::cuda {

bool is_projection(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::MatMul>() == nullptr) return false;
  const DType factor = graph.dtype(node.inputs[0]);
  const Tensor* weights = graph.constant(node.inputs[1]);
  return is_half_float(factor) && compilation.has_tensor_cores(factor) && weights != nullptr &&
         weights->shape().size() == 2 && weights->element_count() > 0 && weights->shape()[1] % 8 == 0 &&
         graph.type(node.inputs[0]).rank() <= WeightTable::kMostAxes &&
         (!node.anchor()->has_bias || graph.constant(node.inputs[2]) != nullptr);
}

bool is_tiled_product(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node) {
  return is_projection(compilation, graph, node) && !expects_few_rows(compilation, graph, node);
}

ir::Scalar splice_epilogue(ir::BodyBuilder& builder, const ir::Node& product, const ir::Index& at, bool as_partner) {
  constexpr auto kPartner = static_cast<int>(ir::Accumulated::Partner);
  ir::Body body = *product.body();
  if (body.empty()) body.instructions.push_back({.op = ir::Op::Accumulator});
  for (ir::Instruction& sum : body.instructions) {
    if (as_partner && sum.op == ir::Op::Accumulator && sum.operand == 0) sum.operand = kPartner;
  }
  return builder.splice(body, product.inputs, at);
}

ir::ValueId add_paired(ir::Builder& builder, const ir::Node& like, ir::MatMul::Pairing pairing,
                       ir::BodyBuilder::Finished epilogue, const ir::Type& result) {
  ir::MatMul product = *like.as<ir::MatMul>();
  product.pairing = pairing;
  product.epilogue = std::move(epilogue.body);
  if (product.reads_moments) epilogue.operands.push_back(like.inputs.back());
  return builder.add(std::move(product), std::move(epilogue.operands), result);
}

ir::Blend blend_of(const ir::Graph& graph, ir::ValueId weights) {
  const ir::ValueInfo& info = graph.values[static_cast<std::size_t>(weights)];
  return info.blend ? *info.blend : ir::Blend{{{*graph.constant(weights)}}};
}

ir::ValueId add_blend(ir::Graph& graph, ir::ValueId like, ir::Blend blend, std::int64_t columns) {
  ir::ValueInfo info{graph.type(like), blend.pieces.front().matrix};
  info.type.shape.back() = columns;
  info.blend = std::make_shared<ir::Blend>(std::move(blend));
  graph.values.push_back(std::move(info));
  return static_cast<ir::ValueId>(graph.values.size()) - 1;
}

std::vector<float> floats_of(const Tensor& constant) {
  std::vector<float> values(static_cast<std::size_t>(constant.element_count()));
  std::int64_t position = 0;
  for (float& value : values) value = static_cast<float>(reference::element(constant, position++).as_float());
  return values;
}

ir::ValueId add_floats(ir::Graph& graph, const std::vector<float>& values, Dims shape) {
  const Tensor vector(DType::F32, std::move(shape));
  std::ranges::copy(values, vector.elements<float>().begin());
  return graph.add_constant(vector);
}

}  // namespace smelt::backends::cuda
