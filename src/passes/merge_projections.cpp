#include "passes/merge_projections.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "ir/analysis.hpp"
#include "passes/origins.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

// Slices at multiples of this stay aligned for every kernel.
constexpr std::int64_t kColumnAlignment = 16;

Tensor join_columns(const ir::Graph& graph, const std::vector<const Node*>& nodes, std::size_t slot) {
  const Tensor& first = *graph.constant(nodes.front()->inputs[slot]);
  Dims shape = first.shape();
  shape.back() = 0;
  for (const Node* node : nodes) shape.back() += graph.constant(node->inputs[slot])->shape().back();
  Tensor joined(first.dtype(), shape);
  auto* to = static_cast<std::byte*>(joined.data());
  for (std::size_t row = 0; row < static_cast<std::size_t>(joined.element_count() / shape.back()); ++row) {
    for (const Node* node : nodes) {
      const Tensor& piece = *graph.constant(node->inputs[slot]);
      const std::size_t bytes = static_cast<std::size_t>(piece.shape().back()) * size_of(piece.dtype());
      std::memcpy(to, static_cast<const std::byte*>(piece.data()) + row * bytes, bytes);
      to += bytes;
    }
  }
  return joined;
}

bool is_projection(const ir::Graph& graph, const std::vector<Node>& nodes, const ir::UseIndex& uses, const Node& node) {
  if (node.as<ir::MatMul>() == nullptr || !node.body()->empty() || graph.type(node.inputs[1]).rank() != 2) return false;
  const ValueId result = node.outputs.front();
  if (std::ssize(uses.users(node.inputs[0])) < 2 || uses.is_output(result)) return false;
  const auto is_fixed = [&](ValueId value) {
    return graph.constant(value) && graph.dtype(value) == graph.dtype(result);
  };
  const auto is_view = [&](int user) {
    return ir::movement_of(graph, nodes[static_cast<std::size_t>(user)]) != nullptr;
  };
  // A product whose one user computes something is better off with that as its epilogue.
  const ir::Expr& columns = graph.shape(result).back();
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed) && columns != 0 &&
         ir::is_multiple(columns, kColumnAlignment) && (uses.sole_user(result) < 0 || is_view(uses.sole_user(result)));
}

}  // namespace

void merge_projections(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  std::map<ValueId, std::pair<ValueId, ir::Expr>> slices;  // each result's merged tensor and first column
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) -> std::optional<ValueId> {
    if (!is_projection(graph, nodes, uses, node)) return std::nullopt;
    const ValueId result = node.outputs.front();
    if (!slices.contains(result)) {
      std::vector<const Node*> siblings;
      for (const int user : uses.users(node.inputs[0])) {
        const Node& other = nodes[static_cast<std::size_t>(user)];
        if (is_projection(graph, nodes, uses, other) && other.inputs[0] == node.inputs[0] &&
            other.inputs.size() == node.inputs.size() && graph.dtype(other.outputs.front()) == graph.dtype(result)) {
          siblings.push_back(&other);
        }
      }
      if (siblings.size() < 2) return std::nullopt;
      std::vector<ValueId> inputs{node.inputs[0]};
      for (std::size_t slot = 1; slot < node.inputs.size(); ++slot) {
        inputs.push_back(builder.constant(join_columns(graph, siblings, slot)));
      }
      ir::Type type = graph.type(result);
      type.shape.back() = graph.shape(inputs[1]).back();
      const ValueId merged = builder.add(node.primitive, inputs, type);
      ir::Expr column;
      for (const Node* sibling : siblings) {
        add_origins(graph.nodes.back(), *sibling);
        slices[sibling->outputs.front()] = {merged, column};
        column += graph.shape(sibling->outputs.front()).back();
      }
    }
    const auto& [merged, column] = slices.at(result);
    return builder.slice(merged, builder.rank(result) - 1, column, builder.shape(result).back());
  });
}

}  // namespace smelt::passes
