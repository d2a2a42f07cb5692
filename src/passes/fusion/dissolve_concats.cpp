#include "passes/fusion/dissolve_concats.hpp"

#include <algorithm>

#include "ir/analysis.hpp"
#include "passes/analysis/estimate.hpp"
#include "passes/canonical/recognise_caches.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/origins.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

// Every piece's arithmetic is then done at every element.
constexpr std::size_t kMostPieces = 4;
constexpr int kMostArithmetic = 1;
// A decoder's step pays for each kernel, and hardly for arithmetic. This covers a rotation's two halves.
constexpr int kMostArithmeticOfDecoder = 4;
constexpr std::size_t kMostInstructionsOfSmallPiece = 32;

// The Maps that make a Concat's pieces for it alone, or none if it has any other piece.
std::vector<const ir::Node*> makers_of_pieces(const ir::UseIndex& uses, const std::vector<ir::Node>& nodes,
                                              const ir::Node& node) {
  if (node.as<ir::Concat>() == nullptr || node.inputs.size() > kMostPieces || uses.is_output(node.outputs.front()))
    return {};
  std::vector<const ir::Node*> makers;
  for (const ir::ValueId piece : node.inputs) {
    if (uses.producer(piece) < 0 || uses.sole_user(piece) < 0) return {};
    makers.push_back(&nodes[static_cast<std::size_t>(uses.producer(piece))]);
    if (makers.back()->as<ir::Map>() == nullptr || !makers.back()->as<ir::Map>()->reduced.empty()) return {};
  }
  return makers;
}

ir::ValueId as_map(ir::Builder& builder, const ir::Node& concat, std::span<const ir::Node* const> makers,
                   bool computes_pieces) {
  const ir::Type type = builder.graph().type(concat.outputs.front());
  const auto axis = static_cast<std::size_t>(concat.as<ir::Concat>()->axis);
  if (computes_pieces) {
    ir::Node joined = concat;
    for (const ir::Node* maker : makers) add_origins(joined, *maker);
    builder.set_origins(joined.origins);
  }
  return builder.map(type.dtype, type.shape, [&](ir::BodyBuilder& b, ir::Index at) {
    std::optional<ir::Scalar> result;
    for (const ir::Node* maker : makers) {
      const ir::ValueId piece = maker->outputs.front();
      const ir::Expr length = builder.shape(piece)[axis];
      const ir::Scalar inside = b.in_range(at[axis], length);
      const ir::Scalar value = computes_pieces
                                   ? as_if_stored(b.splice(*maker->body(), maker->inputs, at, inside), type.dtype)
                                   : b.load(piece, at, inside);
      result = result ? select(inside, value, *result) : value;
      at[axis] = at[axis] - length;
    }
    return result.value();
  });
}

}  // namespace

void dissolve_concats(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  const bool decodes = has_cache(graph);
  rewrite(graph,
          [&](ir::Builder& builder, const std::vector<ir::Node>& nodes,
              const ir::Node& node) -> std::optional<ir::ValueId> {
            const std::vector<const ir::Node*> makers = makers_of_pieces(uses, nodes, node);
            const auto is_cheap = [&](const ir::Node* maker) {
              return arithmetic_cost(*maker->body()) <= (decodes ? kMostArithmeticOfDecoder : kMostArithmetic);
            };
            const auto is_map = [&](int user) {
              return nodes[static_cast<std::size_t>(user)].as<ir::Map>() != nullptr;
            };
            if (makers.empty() || !std::ranges::all_of(makers, is_cheap) ||
                (!decodes && !std::ranges::all_of(uses.users(node.outputs.front()), is_map)))
              return {};
            return as_map(builder, node, makers, decodes);
          });
}

void dissolve_small_concats(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  rewrite(graph,
          [&](ir::Builder& builder, const std::vector<ir::Node>& nodes,
              const ir::Node& node) -> std::optional<ir::ValueId> {
            const std::vector<const ir::Node*> makers = makers_of_pieces(uses, nodes, node);
            const auto is_short = [](const ir::Node* maker) {
              return maker->body()->instructions.size() <= kMostInstructionsOfSmallPiece && maker->defines.empty();
            };
            if (makers.empty() || !std::ranges::all_of(makers, is_short) || uses.sole_user(node.outputs.front()) < 0 ||
                likely_count(graph, graph.shape(node.outputs.front())) > kSmallMap)
              return {};
            const ir::Node& reader = nodes[static_cast<std::size_t>(uses.sole_user(node.outputs.front()))];
            if (reader.as<ir::Map>() == nullptr || arithmetic_cost(*reader.body()) == 0) return {};
            return as_map(builder, node, makers, true);
          });
}

}  // namespace smelt::passes
