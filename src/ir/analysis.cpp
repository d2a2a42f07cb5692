#include "ir/analysis.hpp"

#include <algorithm>

namespace smelt::ir {

UseIndex::UseIndex(const Graph& graph) : uses_(graph.values.size()) {
  int position = 0;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      std::vector<int>& users = uses_[static_cast<std::size_t>(input)].users;
      if (users.empty() || users.back() != position) users.push_back(position);
    }
    for (const ValueId output : node.outputs) uses_[static_cast<std::size_t>(output)].producer = position;
    ++position;
  }
  for (const ValueId output : graph.outputs) uses_[static_cast<std::size_t>(output)].is_output = true;
}

int UseIndex::sole_user(ValueId value) const {
  return users(value).size() == 1 && !is_output(value) ? users(value).front() : -1;
}

void for_each_expr(const Graph& graph, const Node& node, const std::function<void(const Expr&)>& visit) {
  const auto visit_all = [&](const std::vector<Expr>& list) { std::ranges::for_each(list, std::cref(visit)); };
  const auto visit_shapes = [&](const Graph& owner, const std::vector<ValueId>& values) {
    for (const ValueId value : values) visit_all(owner.shape(value));
  };
  visit_shapes(graph, node.inputs);
  visit_shapes(graph, node.outputs);
  if (const Body* body = node.body()) {
    for (const Instruction& instruction : body->instructions) visit_all(instruction.index);
  }
  if (const auto* map = node.as<Map>()) visit_all(map->reduced);
  if (const auto* conv = node.as<Conv>()) visit_all(conv->pads);
  if (const auto* call = node.as<HostCall>()) visit_all(call->sizes);
  if (const auto* require = node.as<Require>()) {
    visit(require->condition);
    visit_all(require->shown);
  }
  for (const Graph* region : node.regions()) {
    visit_shapes(*region, region->inputs);
    visit_shapes(*region, region->outputs);
    for (const Node& inner : region->nodes) for_each_expr(*region, inner, visit);
  }
}

std::set<int> symbols_of(const Graph& graph, const Node& node) {
  std::set<int> symbols;
  for_each_expr(graph, node, [&](const Expr& expr) {
    if (!expr.has_symbols()) return;
    for_each_leaf(expr, [&](const Atom& atom) {
      if (atom.kind == AtomKind::Symbol) symbols.insert(atom.id);
    });
  });
  return symbols;
}

const Instruction* movement_of(const Graph& graph, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || map->body.instructions.size() != 1) return nullptr;
  const Instruction& load = map->body[0];
  return load.op == Op::Load && graph.dtype(node.inputs.front()) == graph.dtype(node.outputs.front()) ? &load : nullptr;
}

}  // namespace smelt::ir
