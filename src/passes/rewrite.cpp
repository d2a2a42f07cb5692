#include "passes/rewrite.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/stop.hpp"
#include "passes/canonical/remove_dead_code.hpp"

namespace smelt::passes {

void rewrite(ir::Graph& graph, const RewriteRule& rule) {
  const std::vector<ir::Node> original = std::exchange(graph.nodes, {});
  ir::Builder builder(graph);
  for (const ir::Node& node : original) {
    check_stop();
    builder.set_origins(node.origins);
    if (const auto replacement = rule(builder, original, node)) {
      ensure(graph.nodes.back().outputs == std::vector{*replacement} &&
                 graph.type(*replacement) == graph.type(node.outputs.front()),
             "a replacement is the newest result, and has the old one's type");
      graph.nodes.back().outputs = node.outputs;
    } else {
      graph.nodes.push_back(node);
    }
  }
  remove_dead_code(graph);
}

}  // namespace smelt::passes
