#include "onnx/choices/rank_choice.hpp"

#include <algorithm>

#include "onnx/context.hpp"

namespace smelt::onnx {
namespace {

constexpr std::ptrdiff_t kMostOpenSizes = 4;

// Decides the sizes from `axis` on. `dropped` are the earlier axes that are 1.
NodeProto squeeze_from(Scope& scope, const NodeProto& squeeze, const Shape& shape, int axis, Dims dropped) {
  if (axis == std::ssize(shape)) {
    NodeProto leaf = squeeze;
    std::erase_if(leaf.attributes, [](const AttributeProto& attribute) { return attribute.name == "axes"; });
    if (dropped.empty()) {
      leaf.op_type = "Identity";
    } else {
      leaf.attributes.push_back({.name = "axes", .ints = std::move(dropped)});
    }
    return leaf;
  }
  const Expr is_one = is_equal(nth(shape, axis), 1);
  Dims with_axis = dropped;
  with_axis.push_back(axis);
  if (is_one.is_constant()) return squeeze_from(scope, squeeze, shape, axis + 1, is_one == 1 ? with_axis : dropped);

  const auto branch = [&](const char* name, const Dims& axes) {
    auto graph = std::make_shared<GraphProto>();
    graph->nodes = {squeeze_from(scope, squeeze, shape, axis + 1, axes)};
    graph->outputs.emplace_back().port.name = squeeze.outputs.front();
    return AttributeProto{.name = name, .graph = graph};
  };
  const std::string condition = fmt::format("{} (axis {} is 1)", squeeze.outputs.front(), axis);
  scope.names[condition] = Context(scope, squeeze).scalar(is_one, DType::Bool);
  return {.name = squeeze.name,
          .op_type = "If",
          .inputs = {condition},
          .outputs = squeeze.outputs,
          .attributes = {branch("then_branch", with_axis), branch("else_branch", dropped)}};
}

}  // namespace

std::optional<NodeProto> squeeze_as_choice(Scope& scope, const NodeProto& node) {
  if (node.op_type != "Squeeze" || !node.domain.empty() || node.outputs.size() != 1) return std::nullopt;
  const Context c(scope, node);
  const bool has_axes = c.has_input(1) ? product(c.shape(c.input(1))) != 0 : !c.ints_attribute("axes").empty();
  if (has_axes) return std::nullopt;
  const Shape shape = c.shape(c.data_input(0));
  const auto open_count =
      std::ranges::count_if(shape, [](const Expr& size) { return !is_equal(size, 1).is_constant(); });
  if (open_count == 0) return std::nullopt;
  if (open_count > kMostOpenSizes) c.unsupported("too many sizes of {} may be 1: give it axes", to_string(shape));
  NodeProto plain = node;
  plain.inputs.resize(1);
  return squeeze_from(scope, plain, shape, 0, {});
}

bool leaves_rank_open(const Scope& scope, const NodeProto& node) {
  return node.op_type == "If" && node.domain.empty() && std::ranges::any_of(node.outputs, [&](const std::string& name) {
           return !name.empty() && scope.region->graph.type(scope.look_up(name)).kind == ir::Type::Kind::UnrankedTensor;
         });
}

NodeProto with_continuation(const Scope& scope, NodeProto choice, std::span<const NodeProto* const> rest,
                            const GraphProto& graph) {
  for (AttributeProto& attribute : choice.attributes) {
    const AttributeProto* given = scope.resolve(attribute);
    if (given == nullptr || !given->graph) continue;
    auto branch = std::make_shared<GraphProto>(*given->graph);
    for (std::size_t i = 0; i < choice.outputs.size(); ++i) {
      const std::string& result = branch->outputs.at(i).port.name;
      if (result == choice.outputs[i]) continue;
      branch->nodes.push_back({.op_type = "Identity", .inputs = {result}, .outputs = {choice.outputs[i]}});
    }
    for (const NodeProto* node : rest) branch->nodes.push_back(*node);
    branch->outputs = graph.outputs;
    attribute = {.name = attribute.name, .graph = branch};
  }
  choice.outputs.clear();
  for (const ValueInfoProto& output : graph.outputs) choice.outputs.push_back(output.port.name);
  return choice;
}

}  // namespace smelt::onnx
