#include "passes/fusion/nest_concats.hpp"

#include <map>
#include <utility>

namespace smelt::passes {

void nest_concats(ir::Graph& graph) {
  std::map<std::pair<int, std::vector<ir::ValueId>>, ir::ValueId> joined;
  for (ir::Node& node : graph.nodes) {
    const auto* concat = node.as<ir::Concat>();
    if (concat == nullptr) continue;
    const std::pair whole(concat->axis, node.inputs);
    for (auto start = whole; start.second.size() > 2;) {
      start.second.pop_back();
      const auto found = joined.find(start);
      if (found == joined.end()) continue;
      node.inputs.erase(node.inputs.begin() + 1, node.inputs.begin() + std::ssize(start.second));
      node.inputs.front() = found->second;
      break;
    }
    joined.emplace(whole, node.outputs.front());
  }
}

}  // namespace smelt::passes
