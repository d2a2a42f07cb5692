#include "passes/fusion/sum_by_pieces.hpp"

#include <algorithm>
#include <map>

#include "ir/analysis.hpp"
#include "ir/magnitude.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/origins.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Index;
using ir::Node;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

constexpr std::size_t kMostInstructions = 400;

struct Pieces {
  std::map<ValueId, const Node*> maps;
  std::map<ValueId, const Node*> concats;
};

// What makes the values that only this Map reads, each element once: Maps under a guard, or a Concat and its Maps.
Pieces pieces_of(const ir::Graph& graph, const std::vector<Node>& nodes, const ir::UseIndex& uses, const Node& sum) {
  const auto maker = [&](ValueId value) {
    return uses.producer(value) < 0 || uses.sole_user(value) < 0
               ? nullptr
               : &nodes[static_cast<std::size_t>(uses.producer(value))];
  };
  Pieces pieces;
  ir::Expr elements;
  for (const ir::Instruction& load : sum.body()->instructions) {
    if (load.op != Op::Load) continue;
    const ValueId value = sum.inputs[static_cast<std::size_t>(load.operand)];
    const Node* concat = maker(value) != nullptr && maker(value)->as<ir::Concat>() != nullptr ? maker(value) : nullptr;
    if (concat == nullptr && load.args.empty()) continue;
    if (concat != nullptr) pieces.concats[value] = concat;
    const std::vector<ValueId> parts = concat != nullptr ? concat->inputs : std::vector{value};
    for (const ValueId part : parts) {
      const Node* piece = maker(part);
      if (piece == nullptr || piece->as<ir::Map>() == nullptr || !piece->as<ir::Map>()->reduced.empty() ||
          graph.shape(part) != graph.shape(parts.front()) || !ir::can_compose(graph, *piece, load.index, sum) ||
          !pieces.maps.emplace(part, piece).second) {
        return {};
      }
      elements += ir::product(graph.shape(part));
    }
  }
  return elements == ir::product(graph.shape(sum.outputs.front())) * sum.as<ir::Map>()->reduced.front() ? pieces
                                                                                                        : Pieces{};
}

// The value at a load of a piece, 0 where its guard fails, or nothing if the piece is not known.
std::optional<Scalar> compute_piece(const ir::Graph& graph, ir::BodyBuilder& b, const Pieces& pieces, ValueId read,
                                    Index index, std::optional<Scalar> guard) {
  if (guard && b[*guard].op != Op::Constant) return std::nullopt;
  if (guard && b[*guard].bits == 0) return b.constant(graph.dtype(read), 0);
  if (const auto found = pieces.concats.find(read); found != pieces.concats.end()) {
    const std::vector<ValueId>& parts = found->second->inputs;
    const auto axis = static_cast<std::size_t>(found->second->as<ir::Concat>()->axis);
    const ir::Expr& length = graph.shape(parts.front())[axis];
    const std::int64_t part = (index[axis] / length).as_constant().value_or(-1);
    if (part < 0 || part >= std::ssize(parts)) return std::nullopt;
    index[axis] = index[axis] - length * part;
    read = parts[static_cast<std::size_t>(part)];
  }
  const Node& piece = *pieces.maps.at(read);
  return as_if_stored(b.splice(*piece.body(), piece.inputs, index), graph.dtype(read));
}

std::optional<ValueId> unroll(ir::Builder& builder, const Node& node, const Pieces& pieces) {
  const ir::Graph& graph = builder.graph();
  const ir::Type type = graph.type(node.outputs.front());
  const ir::Expr length = node.as<ir::Map>()->reduced.front() / std::ssize(pieces.maps);
  const auto& instructions = node.body()->instructions;
  const auto reduction = std::ranges::find(instructions, Op::ReduceSum, &ir::Instruction::op);
  ir::Body term = *node.body();
  term.instructions.resize(static_cast<std::size_t>(reduction->args.front()) + 1);

  ir::BodyBuilder b(graph);
  bool is_resolved = true;
  const auto compute = [&](ValueId read, const Index& index, std::optional<Scalar> guard) -> std::optional<Scalar> {
    if (!pieces.maps.contains(read) && !pieces.concats.contains(read)) return std::nullopt;
    const std::optional<Scalar> value = compute_piece(graph, b, pieces, read, index, guard);
    is_resolved &= value.has_value();
    return value;
  };
  Index at = ir::coords_of(type.shape);
  at.push_back(ir::coords_of({length}, type.rank()).front());
  Scalar terms = b.splice(term, node.inputs, at, std::nullopt, compute);
  for (std::size_t piece = 1; piece < pieces.maps.size(); ++piece) {
    at.back() += length;
    terms = terms + b.splice(term, node.inputs, at, std::nullopt, compute);
  }
  ir::Body rest = *node.body();
  rest.instructions[static_cast<std::size_t>(reduction - instructions.begin())] = {.op = Op::Accumulator,
                                                                                   .type = reduction->type};
  const auto total = [&](ValueId read, const Index&, std::optional<Scalar>) {
    return read == ir::BodyBuilder::kAccumulator ? std::optional(apply(Op::ReduceSum, terms)) : std::nullopt;
  };
  auto [body, operands] = b.finish(b.splice(rest, node.inputs, at, std::nullopt, total));
  if (!is_resolved || body.instructions.size() > kMostInstructions) return std::nullopt;
  const ValueId result = builder.add(ir::Map{std::move(body), {length}}, operands, type);
  for (const auto& [value, piece] : pieces.maps) add_origins(builder.graph().nodes.back(), *piece);
  return result;
}

}  // namespace

void sum_by_pieces(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) -> std::optional<ValueId> {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || map->reduced.size() != 1 || !map->reduced.front().is_constant() ||
        std::ranges::count_if(map->body.instructions, ir::is_reduction, &ir::Instruction::op) != 1 ||
        std::ranges::count(map->body.instructions, Op::ReduceSum, &ir::Instruction::op) != 1) {
      return std::nullopt;
    }
    const Pieces pieces = pieces_of(graph, nodes, uses, node);
    const std::int64_t length = map->reduced.front().constant();
    if (pieces.maps.size() < 2 || length % std::ssize(pieces.maps) != 0 || length < 2 * std::ssize(pieces.maps))
      return std::nullopt;
    return unroll(builder, node, pieces);
  });
}

}  // namespace smelt::passes
