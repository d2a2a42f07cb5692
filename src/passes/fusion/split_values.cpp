#include "passes/fusion/split_values.hpp"

#include <algorithm>

#include "passes/rewrite.hpp"

namespace smelt::passes {

void split_values(ir::Graph& graph, std::int64_t widest) {
  rewrite(graph, [&](ir::Builder& builder, const auto&, const ir::Node& node) -> std::optional<ir::ValueId> {
    if (node.as<ir::Attention>() == nullptr) return std::nullopt;
    ir::Type type = graph.type(node.outputs.front());
    const std::int64_t size = type.shape.back().constant();
    if (size <= widest) return std::nullopt;
    std::vector<ir::ValueId> pieces;
    for (std::int64_t first = 0; first < size; first += widest) {
      type.shape.back() = std::min(widest, size - first);
      std::vector<ir::ValueId> inputs = node.inputs;
      inputs[2] = builder.slice(inputs[2], 3, first, type.shape.back());
      pieces.push_back(builder.add(node.primitive, inputs, type));
    }
    return builder.concat(pieces, 3);
  });
}

}  // namespace smelt::passes
