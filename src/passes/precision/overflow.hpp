#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.hpp"

// Narrowed tensors that overflow: how they are named, which kernels must watch for that, and what is widened after it.
namespace smelt::passes {

/// The `ir::Narrowing::tensor` of a node's result, and of the copies in 16 bits that are made of its factors.
std::string name_of_result(const ir::Node& node);
std::string name_of_factors(const ir::Node& node);
/// How many of a node's first inputs are factors of a product.
inline std::size_t factor_count(const ir::Node& node) { return node.as<ir::Attention>() ? 3 : node.anchor() ? 2 : 0; }

/// Whether the value is narrowed, and what the node stores in it is not sure to fit. `value` is among its outputs.
bool may_overflow(const ir::Graph& graph, const ir::Node& node, ir::ValueId value);

/// By value, whether it is among `widened`, as `backends::Settings` has those, or takes its size from one that is.
std::vector<bool> find_overflowed(const ir::Graph& graph, const std::map<std::string, int>& widened);

/// Makes each node that may overflow fail a check where it does, for a back end that has no cheaper way. Returns the
/// tensors by their checks' messages.
std::map<std::string, ir::Narrowing> add_overflow_checks(ir::Graph& graph);

}  // namespace smelt::passes
