#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Rewrites each two-dimensional convolution of very few channels, such as a network's first, for which `wanted` holds.
/// Each block of stride x stride pixels becomes one pixel of more channels, and the padding becomes part of the input,
/// so that a kernel finds each row of the filter as one aligned run in memory.
void space_to_depth(ir::Graph& graph, const std::function<bool(const ir::Node&)>& wanted);

}  // namespace smelt::passes
