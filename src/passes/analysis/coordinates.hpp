#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace smelt::passes {

/// By value, whether an index, a coordinate or an angle is worked out from it, here or in a branch or a loop.
std::vector<bool> find_coordinates(const ir::Graph& graph);

}  // namespace smelt::passes
