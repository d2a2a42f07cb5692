#include "passes/fusion/merge_projections.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "ir/analysis.hpp"
#include "ir/joined_tensors.hpp"
#include "passes/origins.hpp"
#include "passes/precision/narrow_weights.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

// Slices at multiples of this stay aligned for every kernel.
constexpr std::int64_t kColumnAlignment = 16;

Tensor join_columns(const ir::Graph& graph, const std::vector<Node>& nodes, std::size_t slot) {
  const auto stored_type = [&](const Node& node) { return graph.constant(node.inputs[slot])->dtype(); };
  const bool are_stored_alike = std::ranges::count(nodes, stored_type(nodes.front()), stored_type) == std::ssize(nodes);
  std::vector<Tensor> pieces;
  for (const Node& node : nodes) {
    const ValueId value = node.inputs[slot];
    pieces.push_back(are_stored_alike ? *graph.constant(value) : widened_constant(graph, value));
  }
  Dims shape = pieces.front().shape();
  shape.back() = 0;
  for (const Tensor& piece : pieces) shape.back() += piece.shape().back();
  Tensor joined(pieces.front().dtype(), shape);
  auto* to = static_cast<std::byte*>(joined.data());
  for (std::size_t row = 0; row < static_cast<std::size_t>(joined.element_count() / shape.back()); ++row) {
    for (const Tensor& piece : pieces) {
      const std::size_t bytes = static_cast<std::size_t>(piece.shape().back()) * size_of(piece.dtype());
      std::memcpy(to, static_cast<const std::byte*>(piece.data()) + row * bytes, bytes);
      to += bytes;
    }
  }
  return joined;
}

// Whether the epilogue tells columns apart only through constant rows.
bool has_columnwise_epilogue(const ir::Graph& graph, const Node& node) {
  const ir::Shape& shape = graph.shape(node.outputs.front());
  return node.body()->messages.empty() &&
         std::ranges::all_of(node.body()->instructions, [&](const ir::Instruction& load) {
           if (load.op != ir::Op::Load) return load.index.empty();
           const ir::Shape& row = graph.shape(node.inputs[static_cast<std::size_t>(load.operand)]);
           return !row.empty() && ir::product(row) == row.back() && load.index.back() == ir::coords_of(shape).back();
         });
}

bool is_projection(const ir::Graph& graph, const std::vector<Node>& nodes, const ir::UseIndex& uses, const Node& node) {
  if (node.as<ir::MatMul>() == nullptr || graph.type(node.inputs[1]).rank() != 2) return false;
  const ValueId result = node.outputs.front();
  if (std::ssize(uses.users(node.inputs[0])) < 2 || uses.is_output(result)) return false;
  const ir::Expr& columns = graph.shape(result).back();
  const auto is_fixed = [&](ValueId value) {
    return graph.constant(value) && !graph.shape(value).empty() && graph.shape(value).back() == columns;
  };
  // A view, or a Map that reads it in several places, as a rotation does.
  const auto is_no_epilogue = [&](const Node& user) {
    const auto reads = [&](const ir::Instruction& x) {
      return x.op == ir::Op::Load && user.inputs[static_cast<std::size_t>(x.operand)] == result;
    };
    return ir::movement_of(graph, user) != nullptr ||
           (user.as<ir::Map>() != nullptr && std::ranges::count_if(user.body()->instructions, reads) > 1);
  };
  // A product whose one user computes something is better off with that as its epilogue.
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed) && columns != 0 &&
         ir::is_multiple(columns, kColumnAlignment) &&
         (uses.sole_user(result) < 0 || is_no_epilogue(nodes[static_cast<std::size_t>(uses.sole_user(result))])) &&
         has_columnwise_epilogue(graph, node);
}

// Whether two projections of one tensor differ in nothing but their constants' columns.
bool are_alike(const ir::Graph& graph, const Node& a, const Node& b) {
  const auto same_kind = [&](ValueId x, ValueId y) {
    return graph.dtype(x) == graph.dtype(y) && graph.type(x).rank() == graph.type(y).rank();
  };
  const auto same_but_for_columns = [](ir::Instruction x, const ir::Instruction& y) {
    x.index = y.index;
    return x == y;
  };
  // One without a bias, as Whisper's keys are, gets zeros.
  if (a.body()->empty() && b.body()->empty() && a.anchor()->has_bias != b.anchor()->has_bias)
    return a.inputs[0] == b.inputs[0] && same_kind(a.outputs[0], b.outputs[0]) && same_kind(a.inputs[1], b.inputs[1]) &&
           graph.dtype((a.anchor()->has_bias ? a : b).inputs[2]) == graph.dtype(a.outputs[0]);
  return a.inputs[0] == b.inputs[0] && a.anchor()->has_bias == b.anchor()->has_bias &&
         same_kind(a.outputs[0], b.outputs[0]) && std::ranges::equal(a.inputs, b.inputs, same_kind) &&
         std::ranges::equal(a.body()->instructions, b.body()->instructions, same_but_for_columns);
}

void add_zero_bias(ir::Builder& builder, Node& product) {
  const Tensor zeros(builder.dtype(product.outputs.front()),
                     {builder.shape(product.outputs.front()).back().constant()});
  std::memset(zeros.data(), 0, zeros.byte_count());
  product.inputs.push_back(builder.constant(zeros));
  product.anchor()->has_bias = true;
}

ValueId merge(ir::Builder& builder, std::vector<Node> siblings) {
  const ir::Graph& graph = builder.graph();
  const bool has_bias = std::ranges::any_of(siblings, [](const Node& sibling) { return sibling.anchor()->has_bias; });
  for (Node& sibling : siblings) {
    if (has_bias && !sibling.anchor()->has_bias) add_zero_bias(builder, sibling);
  }
  Node node = siblings.front();
  for (std::size_t slot = 1; slot < node.inputs.size(); ++slot) {
    node.inputs[slot] = constant_like(builder, node.inputs[slot], join_columns(graph, siblings, slot));
  }
  ir::Type type = graph.type(node.outputs.front());
  type.shape.back() = graph.shape(node.inputs[1]).back();
  for (ir::Instruction& load : node.body()->instructions) {
    if (load.op == ir::Op::Load) load.index.back() = ir::coords_of(type.shape).back();
  }
  // The slices that keep the siblings' names may be fused away, and an observer still wants to see them.
  auto joined = std::make_shared<ir::JoinedTensors>();
  for (const Node& sibling : siblings)
    joined->parts.push_back(graph.values[static_cast<std::size_t>(sibling.outputs.front())]);
  const ValueId merged = builder.add(node.primitive, node.inputs, type);
  builder.graph().values.back().joined = std::move(joined);
  return merged;
}

}  // namespace

void merge_projections(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  std::map<ValueId, std::pair<ValueId, ir::Expr>> slices;  // each result's merged tensor and first column
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) -> std::optional<ValueId> {
    if (!is_projection(graph, nodes, uses, node)) return std::nullopt;
    const ValueId result = node.outputs.front();
    if (!slices.contains(result)) {
      std::vector<Node> siblings;
      for (const int user : uses.users(node.inputs[0])) {
        const Node& other = nodes[static_cast<std::size_t>(user)];
        const auto is_alike = [&](const Node& sibling) { return are_alike(graph, sibling, other); };
        if (is_projection(graph, nodes, uses, other) && !slices.contains(other.outputs.front()) && is_alike(node) &&
            std::ranges::all_of(siblings, is_alike))
          siblings.push_back(other);
      }
      if (siblings.size() < 2) return std::nullopt;
      const ValueId merged = merge(builder, siblings);
      ir::Expr column;
      for (const Node& sibling : siblings) {
        add_origins(graph.nodes.back(), sibling);
        slices[sibling.outputs.front()] = {merged, column};
        column += graph.shape(sibling.outputs.front()).back();
      }
    }
    const auto& [merged, column] = slices.at(result);
    return builder.slice(merged, builder.rank(result) - 1, column, builder.shape(result).back());
  });
}

}  // namespace smelt::passes
