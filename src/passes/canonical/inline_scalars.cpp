#include "passes/canonical/inline_scalars.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/body_builder.hpp"
#include "reference/scalar.hpp"

namespace smelt::passes {
namespace {

bool is_scalar_constant(const ir::Graph& graph, ir::ValueId value) {
  const Tensor* tensor = graph.constant(value);
  return tensor != nullptr && tensor->element_count() == 1 && tensor->dtype() != DType::String;
}

void inline_into(const ir::Graph& graph, ir::Node& node, ir::Map& map) {
  const ir::Shape& shape = graph.shape(node.outputs.front());
  ir::Shape extents = shape;
  extents.insert(extents.end(), map.reduced.begin(), map.reduced.end());
  ir::BodyBuilder b(graph);
  const auto as_constant = [&](ir::ValueId value, const ir::Index&,
                               std::optional<ir::Scalar> guard) -> std::optional<ir::Scalar> {
    if (!is_scalar_constant(graph, value)) return std::nullopt;
    const DType dtype = graph.dtype(value);
    const reference::Register held = reference::load(dtype, graph.constant(value)->data(), 0);
    const ir::Scalar constant =
        is_float(dtype) ? b.constant(dtype, held.as_float()) : b.integer(held.as_integer(), dtype);
    return guard ? select(*guard, constant, b.integer(0, dtype)) : constant;
  };
  auto [body, operands] = b.finish(b.splice(map.body, node.inputs, ir::coords_of(extents), std::nullopt, as_constant));
  map.body = std::move(body);
  map.role = ir::Map::Role::Plain;
  node.inputs = std::move(operands);
}

}  // namespace

void inline_scalars(ir::Graph& graph) {
  for (ir::Node& node : graph.nodes) {
    for (ir::Graph* region : node.regions()) inline_scalars(*region);
    auto* map = node.as<ir::Map>();
    const auto needs_no_load = [&](ir::ValueId input) {
      return is_scalar_constant(graph, input) || std::ranges::count(graph.shape(input), ir::Expr(0)) > 0;
    };
    if (map != nullptr && std::ranges::any_of(node.inputs, needs_no_load)) inline_into(graph, node, *map);
  }
}

}  // namespace smelt::passes
