#include "backends/cuda/fusion/fuse_statistics.hpp"

#include <utility>

#include "backends/cuda/fusion/tiled_products.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "passes/fusion/strip_moments.hpp"

namespace smelt::backends::cuda {

std::set<ir::ValueId> find_measurable(const Compilation& compilation, const ir::Graph& graph) {
  std::set<ir::ValueId> results;
  for (const ir::Node& node : graph.nodes) {
    const auto* conv = node.as<ir::Conv>();
    if (conv != nullptr && conv->groups == 1 && is_half_float(graph.dtype(node.inputs[0])) &&
        is_half_float(graph.dtype(node.outputs.front())) &&
        generator_for(compilation, graph, node).tactics != nullptr) {
      results.insert(node.outputs.front());
    }
  }
  return results;
}

void fuse_statistics(const Compilation& compilation, ir::Graph& graph) {
  const std::set<ir::ValueId> measurable = find_measurable(compilation, graph);
  std::map<ir::ValueId, std::size_t> idle_producers;
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    if (passes::is_strip_moments(graph, node) && idle_producers.contains(node.inputs.front())) {
      graph.nodes[idle_producers.extract(node.inputs.front()).mapped()].outputs.push_back(node.outputs.front());
      continue;
    }
    if (!node.outputs.empty() && measurable.contains(node.outputs.front()))
      idle_producers[node.outputs.front()] = graph.nodes.size();
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace smelt::backends::cuda
