#include "passes/fusion/rejoin_slices.hpp"

#include "ir/analysis.hpp"
#include "passes/canonical/remove_dead_code.hpp"

namespace smelt::passes {
namespace {

using ir::ValueId;

// The tensor of which `piece` is the part from `start` on along `axis`, or -1.
ValueId source_of_slice(const ir::Graph& graph, const ir::UseIndex& uses, ValueId piece, std::size_t axis,
                        const ir::Expr& start) {
  if (uses.producer(piece) < 0) return -1;
  const ir::Node& node = graph.nodes[static_cast<std::size_t>(uses.producer(piece))];
  const ir::Instruction* load = ir::movement_of(graph, node);
  ir::Shape shape = graph.shape(piece);
  if (load == nullptr || load->index.size() != shape.size()) return -1;
  ir::Index index = ir::coords_of(shape);
  index[axis] += start;
  shape[axis] = graph.shape(node.inputs.front())[axis];
  return load->index == index && shape == graph.shape(node.inputs.front()) ? node.inputs.front() : -1;
}

}  // namespace

void rejoin_slices(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  for (ir::Node& node : graph.nodes) {
    if (node.as<ir::Concat>() == nullptr) continue;
    const auto axis = static_cast<std::size_t>(node.as<ir::Concat>()->axis);
    for (auto first = node.inputs.begin(); first != node.inputs.end(); ++first) {
      const ValueId source = source_of_slice(graph, uses, *first, axis, 0);
      if (source < 0) continue;
      ir::Expr covered;
      auto end = first;
      while (end != node.inputs.end() && source_of_slice(graph, uses, *end, axis, covered) == source) {
        covered += graph.shape(*end++)[axis];
      }
      if (covered != graph.shape(source)[axis]) continue;
      *first = source;
      node.inputs.erase(first + 1, end);
    }
  }
  remove_dead_code(graph);
}

}  // namespace smelt::passes
