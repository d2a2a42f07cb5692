#include "passes/canonical/remove_dead_code.hpp"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "ir/analysis.hpp"

namespace smelt::passes {
namespace {

void add_symbols(const ir::Shape& shape, std::set<int>& symbols) {
  for (const ir::Expr& size : shape) for_each_leaf(size, [&](const ir::Atom& leaf) { symbols.insert(leaf.id); });
}

void remove_unused_captures(ir::Node& node) {
  const std::vector<ir::Graph*> regions = node.regions();
  const auto* loop = node.as<ir::Loop>();
  const std::size_t first = loop != nullptr ? 2 + static_cast<std::size_t>(loop->carried_count) : 0;
  std::vector<bool> used(regions.front()->inputs.size());
  for (const ir::Graph* region : regions) {
    const ir::UseIndex uses(*region);
    for (std::size_t slot = first; slot < used.size(); ++slot) {
      const ir::ValueId value = region->inputs[slot];
      std::set<int> sizes;
      add_symbols(region->shape(value), sizes);
      const bool binds = std::ranges::any_of(region->defines, [&](int symbol) { return sizes.contains(symbol); });
      if (binds || uses.is_output(value) || !uses.users(value).empty()) used[slot] = true;
    }
  }
  // The captures end the inputs of the node and of its regions alike.
  const auto keep_used = [&](std::vector<ir::ValueId>& inputs) {
    const std::size_t shift = inputs.size() - used.size();
    std::size_t kept = shift + first;
    for (std::size_t slot = first; slot < used.size(); ++slot) {
      if (used[slot]) inputs[kept++] = inputs[shift + slot];
    }
    inputs.resize(kept);
  };
  keep_used(node.inputs);
  for (ir::Graph* region : regions) keep_used(region->inputs);
}

}  // namespace

void remove_dead_code(ir::Graph& graph) {
  const bool defines_symbols = std::ranges::any_of(graph.nodes, [](const auto& node) { return !node.defines.empty(); });
  std::vector<bool> live(graph.values.size());
  std::set<int> live_symbols;
  for (const ir::ValueId output : graph.outputs) {
    live[static_cast<std::size_t>(output)] = true;
    add_symbols(graph.shape(output), live_symbols);
  }

  std::vector<ir::Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool needed =
        node->as<ir::Require>() != nullptr ||
        std::ranges::any_of(node->outputs, [&](ir::ValueId id) { return live[static_cast<std::size_t>(id)]; }) ||
        std::ranges::any_of(node->defines, [&](int symbol) { return live_symbols.contains(symbol); });
    if (!needed) continue;
    for (ir::Graph* region : node->regions()) remove_dead_code(*region);
    if (!node->regions().empty()) remove_unused_captures(*node);
    for (const ir::ValueId input : node->inputs) live[static_cast<std::size_t>(input)] = true;
    if (defines_symbols) live_symbols.merge(symbols_of(graph, *node));
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);

  for (std::size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) graph.values[id].constant.reset();
  }
}

}  // namespace smelt::passes
