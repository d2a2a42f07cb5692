#include "backends/cpu/quantized/concats.hpp"

#include <algorithm>

#include "backends/cpu/kernel.hpp"
#include "ir/analysis.hpp"
#include "passes/rewrite.hpp"

namespace smelt::backends::cpu {
namespace {

// Each result is a function of its one input's element in the same place, and of nothing else.
bool is_pointwise(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || !map->reduced.empty() || node.inputs.size() != 1) return false;
  const ir::Shape& shape = graph.shape(node.outputs[0]);
  return graph.shape(node.inputs[0]) == shape && std::ranges::all_of(map->body.instructions, [&](const auto& x) {
           return x.op == ir::Op::Load ? x.args.empty() && x.index == ir::coords_of(shape) : x.index.empty();
         });
}

}  // namespace

void quantize_before_concats(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  passes::rewrite(graph, [&](ir::Builder& builder, const std::vector<ir::Node>& nodes, const ir::Node& node) {
    const std::optional<ir::ValueId> unchanged;
    if (!is_pointwise(graph, node) || !is_byte(graph.dtype(node.outputs[0])) || uses.producer(node.inputs[0]) < 0 ||
        uses.sole_user(node.inputs[0]) < 0) {
      return unchanged;
    }
    const ir::Node& concat = nodes[uses.producer(node.inputs[0])];
    const auto is_dequantised = [&](ir::ValueId piece) {
      if (uses.producer(piece) < 0) return false;
      const ir::Node& maker = nodes[uses.producer(piece)];
      return is_pointwise(graph, maker) && is_byte(graph.dtype(maker.inputs[0]));
    };
    if (concat.as<ir::Concat>() == nullptr || !std::ranges::all_of(concat.inputs, is_dequantised)) return unchanged;
    std::vector<ir::ValueId> pieces;
    pieces.reserve(concat.inputs.size());
    for (const ir::ValueId piece : concat.inputs) {
      const auto quantised = [&](ir::BodyBuilder& b, const ir::Index& at) {
        const auto own_element = [&](ir::ValueId, const ir::Index&, std::optional<ir::Scalar>) {
          return std::optional(b.load(piece, at));
        };
        return b.splice(*node.body(), node.inputs, at, std::nullopt, own_element);
      };
      pieces.push_back(builder.map(graph.dtype(node.outputs[0]), builder.shape(piece), quantised));
    }
    return std::optional(builder.concat(pieces, concat.as<ir::Concat>()->axis));
  });
}

}  // namespace smelt::backends::cpu
