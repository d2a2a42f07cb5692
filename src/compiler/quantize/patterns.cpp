#include "compiler/quantize/patterns.hpp"

#include <algorithm>
#include <limits>

#include "onnx/ops/scalars.hpp"

namespace smelt::quantize {
namespace {

using ir::Op;

bool is_constant(const ir::Instruction& instruction, double value) {
  return instruction.op == Op::Constant && is_float(instruction.type) && instruction.float_value() == value;
}

bool loads_in_place(const ir::Graph& graph, const ir::Node& node, const ir::Instruction& load) {
  if (load.op != Op::Load || !load.args.empty()) return false;
  const ir::Type& type = graph.type(node.outputs[0]);
  return graph.type(node.inputs[static_cast<std::size_t>(load.operand)]) == type &&
         load.index == ir::coords_of(type.shape);
}

/// The place of the load whose elements a Map selects, or -1.
int selected_load(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Map>() == nullptr || node.inputs.size() != 1) return -1;
  if (graph.dtype(node.inputs[0]) != graph.dtype(node.outputs[0])) return -1;
  const ir::Body& body = *node.body();
  const auto is_load = [](const ir::Instruction& instruction) { return instruction.op == Op::Load; };
  if (std::ranges::count_if(body.instructions, is_load) != 1) return -1;
  const bool pools = body[body.result()].op == Op::ReduceMax;
  const int chosen = pools ? body[body.result()].args[0] : body.result();
  if (is_load(body[chosen])) return pools && !body[chosen].args.empty() ? -1 : chosen;
  if (body[chosen].op != Op::Select) return -1;
  const std::vector<int>& args = body[chosen].args;
  const double filler = pools ? -std::numeric_limits<double>::infinity() : 0;
  const bool is_guarded = is_load(body[args[1]]) && body[args[1]].args == std::vector{args[0]};
  return is_guarded && is_constant(body[args[2]], filler) ? args[1] : -1;
}

}  // namespace

bool is_relu(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Map>() == nullptr || node.body()->instructions.size() != 3) return false;
  const ir::Body& body = *node.body();
  const int load = body[0].op == Op::Load ? 0 : 1;
  return body[2].op == Op::Max && loads_in_place(graph, node, body[load]) && is_constant(body[1 - load], 0);
}

bool is_sum(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Map>() == nullptr || node.body()->instructions.size() != 3 || node.inputs.size() != 2) return false;
  const ir::Body& body = *node.body();
  return body[2].op == Op::Add && loads_in_place(graph, node, body[0]) && loads_in_place(graph, node, body[1]);
}

bool only_selects(const ir::Graph& graph, const ir::Node& node) {
  return node.as<ir::Concat>() != nullptr || selected_load(graph, node) >= 0;
}

bool keeps_channels(const ir::Graph& graph, const ir::Node& node) {
  if (const auto* concat = node.as<ir::Concat>()) return concat->axis != 1 && graph.type(node.outputs[0]).rank() > 1;
  const ir::Shape& from = graph.shape(node.inputs[0]);
  const ir::Shape& to = graph.shape(node.outputs[0]);
  return from.size() > 1 && to.size() > 1 && from[1] == to[1] &&
         (*node.body())[selected_load(graph, node)].index[1] == ir::coords_of(to)[1];
}

ir::ValueId select_from(ir::Builder& builder, const ir::Node& node, const std::vector<ir::ValueId>& inputs) {
  const DType dtype = builder.dtype(inputs[0]);
  const ir::Shape shape = builder.shape(node.outputs[0]);
  if (node.as<ir::Concat>() != nullptr) return builder.add(node.primitive, inputs, {dtype, shape});
  ir::Body up_to_load = *node.body();
  const bool pools = up_to_load[up_to_load.result()].op == Op::ReduceMax;
  up_to_load.instructions.resize(static_cast<std::size_t>(selected_load(builder.graph(), node)) + 1);
  const auto element = [&](ir::BodyBuilder& b, ir::Index at, const ir::Index& reduced) {
    at.insert(at.end(), reduced.begin(), reduced.end());
    ir::Scalar value = b.splice(up_to_load, inputs, at);
    if (!pools) return value;
    if (dtype != DType::U8 && !b[value].args.empty()) {
      const ir::Scalar guard{&b, b[value].args[0]};
      value = select(guard, value, like(value, onnx::lowest_of(dtype)));
    }
    return apply(Op::ReduceMax, value);
  };
  return builder.reduce(dtype, shape, node.as<ir::Map>()->reduced, element);
}

}  // namespace smelt::quantize
