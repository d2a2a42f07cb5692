#pragma once

#include <string>

#include "ir/graph.hpp"

namespace smelt::ir {

/// Such as "float32[s0, 3]".
std::string to_string(const Type& type);
/// One line for each instruction, as `%2 = add %0 %1 : float32`. Loads name the node's inputs as `in0`, `in1`...
std::string to_string(const Body& body, int indent = 0);
/// A node with its body or regions. Values print as `v0`.
std::string to_string(const Graph& graph, const Node& node, int indent = 0);
/// The text is for people: it changes freely, and nothing reads it back.
std::string to_string(const Graph& graph, int indent = 0);

}  // namespace smelt::ir
