#pragma once

#include <functional>
#include <set>
#include <vector>

#include "ir/graph.hpp"

namespace smelt::ir {

/// Who makes and who reads each value. It describes the graph as it was when the index was built.
class UseIndex {
 public:
  explicit UseIndex(const Graph& graph);

  /// The node's position, or -1 for an input or a constant.
  int producer(ValueId value) const { return uses_[static_cast<std::size_t>(value)].producer; }
  /// Positions of the nodes that read the value, each once, in order.
  const std::vector<int>& users(ValueId value) const { return uses_[static_cast<std::size_t>(value)].users; }
  bool is_output(ValueId value) const { return uses_[static_cast<std::size_t>(value)].is_output; }
  /// The one node that reads the value, or -1 if there are none or several, or it is an output of the graph.
  int sole_user(ValueId value) const;

 private:
  struct Uses {
    int producer = -1;
    std::vector<int> users;
    bool is_output = false;
  };
  std::vector<Uses> uses_;
};

/// Visits each expression of a node: in its primitive and in the shapes of its values, and likewise in its regions.
void for_each_expr(const Graph& graph, const Node& node, const std::function<void(const Expr&)>& visit);
/// The symbols that a node mentions.
std::set<int> symbols_of(const Graph& graph, const Node& node);

/// The load of a Map that does nothing but move elements, with no guard and no computed index; else null.
const Instruction* movement_of(const Graph& graph, const Node& node);

}  // namespace smelt::ir
