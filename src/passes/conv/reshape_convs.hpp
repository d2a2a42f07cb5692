#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Rewrites transposed, three-dimensional and narrowly grouped convolutions that have constant weights as the plain
/// ones that tensor cores take. It comes before any fusion.
void reshape_convs(ir::Graph& graph, const std::function<bool(const ir::Node&)>& wanted);

}  // namespace smelt::passes
