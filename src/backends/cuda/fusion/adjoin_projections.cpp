#include "backends/cuda/fusion/adjoin_projections.hpp"

#include <algorithm>
#include <set>

namespace smelt::backends::cuda {

void adjoin_projections(ir::Graph& graph) {
  for (auto attention = graph.nodes.begin(); attention != graph.nodes.end(); ++attention) {
    if (attention->as<ir::Attention>() == nullptr) continue;
    auto first_map = attention;
    while (first_map != graph.nodes.begin() && std::prev(first_map)->as<ir::Map>() != nullptr) --first_map;
    if (first_map == graph.nodes.begin() || std::prev(first_map)->as<ir::MatMul>() == nullptr) continue;
    const auto product = std::prev(first_map);
    std::set<ir::ValueId> dependent;
    for (auto node = product; node != attention; ++node) {
      if (node == product || std::ranges::any_of(node->inputs, [&](ir::ValueId x) { return dependent.contains(x); }))
        dependent.insert(node->outputs.begin(), node->outputs.end());
    }
    std::stable_partition(product, attention,
                          [&](const ir::Node& node) { return !dependent.contains(node.outputs.front()); });
  }
}

}  // namespace smelt::backends::cuda
