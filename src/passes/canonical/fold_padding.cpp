#include "passes/canonical/fold_padding.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/analysis.hpp"

namespace smelt::passes {
namespace {

using ir::Op;

// The load of a body that is that load where its guard holds and zero elsewhere.
const ir::Instruction* zero_filled_load(const ir::Body& body) {
  const ir::Instruction& last = body[body.result()];
  if (last.op == Op::Load) return &last;
  if (last.op != Op::Select) return nullptr;
  const ir::Instruction& inside = body[last.args[1]];
  const ir::Instruction& outside = body[last.args[2]];
  const bool is_zero = outside.op == Op::Constant && outside.bits == 0;
  return is_zero && inside.op == Op::Load && inside.args == std::vector{last.args[0]} ? &inside : nullptr;
}

// Whether the guard tests nothing but that the load is inside its tensor.
bool tests_only_bounds(const ir::Body& body, int guard, const std::vector<ir::Expr>& bounds) {
  const ir::Instruction& test = body[guard];
  if (test.op == Op::NonNegative) return std::ranges::count(bounds, test.index[0]) > 0;
  return test.op == Op::And && tests_only_bounds(body, test.args[0], bounds) &&
         tests_only_bounds(body, test.args[1], bounds);
}

// A GPU's copy engine reaches only so far past an edge.
bool is_narrow(const ir::Expr& pad) {
  constexpr std::int64_t kWidest = 32;
  return provably_non_negative(pad) && provably_non_negative(kWidest - pad);
}

// What a Map adds at the near end of each spatial axis, if it does nothing but pad those with zeros.
std::optional<ir::Shape> zero_padding_of(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Map>() == nullptr || node.inputs.size() != 1) return std::nullopt;
  const ir::Instruction* load = zero_filled_load(*node.body());
  const ir::Type& from = graph.type(node.inputs[0]);
  const ir::Type& to = graph.type(node.outputs[0]);
  if (load == nullptr || load->args.empty() || from.dtype != to.dtype || from.rank() != to.rank()) return std::nullopt;
  const ir::Index coords = ir::coords_of(to.shape);
  ir::Shape pads;
  std::vector<ir::Expr> bounds;
  for (std::size_t axis = 0; axis < coords.size(); ++axis) {
    const ir::Expr near = coords[axis] - load->index[axis];
    const ir::Expr far = to.shape[axis] - from.shape[axis] - near;
    if (near.coord_mask() != 0 || near.has_refs()) return std::nullopt;
    if (axis < 2 ? near != 0 || far != 0 : !is_narrow(near) || !is_narrow(far)) return std::nullopt;
    if (axis >= 2) pads.push_back(near);
    bounds.push_back(load->index[axis]);
    bounds.push_back(from.shape[axis] - 1 - load->index[axis]);
  }
  return tests_only_bounds(*node.body(), load->args[0], bounds) ? std::optional(pads) : std::nullopt;
}

}  // namespace

void fold_padding(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  for (ir::Node& node : graph.nodes) {
    for (ir::Graph* region : node.regions()) fold_padding(*region);
    auto* conv = node.as<ir::Conv>();
    if (conv == nullptr || conv->transposed || uses.producer(node.inputs[0]) < 0) continue;
    const ir::Node& producer = graph.nodes[static_cast<std::size_t>(uses.producer(node.inputs[0]))];
    const std::optional<ir::Shape> pads = zero_padding_of(graph, producer);
    if (!pads) continue;
    for (std::size_t axis = 0; axis < pads->size(); ++axis) conv->pads[axis] += (*pads)[axis];
    node.inputs[0] = producer.inputs[0];
    node.origins.insert(node.origins.end(), producer.origins.begin(), producer.origins.end());
  }
}

}  // namespace smelt::passes
