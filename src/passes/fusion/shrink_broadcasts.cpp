#include "passes/fusion/shrink_broadcasts.hpp"

#include "ir/analysis.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {

void shrink_broadcasts(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const auto&, const ir::Node& node) -> std::optional<ir::ValueId> {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || !map->reduced.empty() || ir::movement_of(graph, node) != nullptr) return std::nullopt;
    const ir::Type type = graph.type(node.outputs.front());
    if (uses.users(node.outputs.front()).size() < 2) return std::nullopt;
    const std::uint64_t varying = ir::coord_masks(map->body, type.rank()).back();
    ir::Shape smaller = type.shape;
    for (std::size_t axis = 0; axis < smaller.size(); ++axis) {
      // An axis that may be empty must stay so, as the body may then have nothing to read.
      if ((varying >> axis & 1U) == 0) smaller[axis] = min(smaller[axis], 1);
    }
    if (smaller == type.shape) return std::nullopt;
    const ir::ValueId once = builder.map(type.dtype, smaller, [&](ir::BodyBuilder& b, const ir::Index& at) {
      return b.splice(map->body, node.inputs, at);
    });
    return builder.move(once, type.shape, [&](ir::Index at) {
      for (std::size_t axis = 0; axis < at.size(); ++axis) {
        if ((varying >> axis & 1U) == 0) at[axis] = 0;
      }
      return at;
    });
  });
}

}  // namespace smelt::passes
