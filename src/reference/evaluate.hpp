#pragma once

#include <span>
#include <vector>

#include "ir/graph.hpp"

namespace smelt::reference {

/// Runs one node on host values, plainly, and binds the symbols that it defines. `symbols` grows as needed.
std::vector<Value> evaluate_node(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
                                 ir::Bindings& symbols);

/// Runs a whole graph likewise. It is the oracle for the back ends.
std::vector<Value> evaluate(const ir::Graph& graph, std::span<const Value> inputs, ir::Bindings& symbols);

}  // namespace smelt::reference
