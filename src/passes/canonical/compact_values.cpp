#include "passes/canonical/compact_values.hpp"

#include <utility>
#include <vector>

namespace smelt::passes {

void compact_values(ir::Graph& graph) {
  std::vector<ir::ValueInfo> old_values = std::exchange(graph.values, {});
  std::vector<ir::ValueId> new_ids(old_values.size(), -1);
  const auto renumber = [&](std::vector<ir::ValueId>& values) {
    for (ir::ValueId& value : values) {
      const auto old_id = static_cast<std::size_t>(value);
      if (new_ids[old_id] < 0) {
        new_ids[old_id] = static_cast<ir::ValueId>(graph.values.size());
        graph.values.push_back(std::move(old_values[old_id]));
      }
      value = new_ids[old_id];
    }
  };
  renumber(graph.inputs);
  for (ir::Node& node : graph.nodes) {
    renumber(node.inputs);
    renumber(node.outputs);
    for (ir::Graph* region : node.regions()) compact_values(*region);
  }
  renumber(graph.outputs);
}

}  // namespace smelt::passes
