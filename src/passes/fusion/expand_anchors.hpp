#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Rewrites each MatMul and Conv for which `wanted` holds as a Map with a sum. That serves every type and geometry, and
/// is the fast form of a depthwise convolution. Run it before `fuse`.
void expand_anchors(ir::Graph& graph, const std::function<bool(const ir::Graph&, const ir::Node&)>& wanted);

}  // namespace smelt::passes
