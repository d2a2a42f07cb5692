#pragma once

#include <optional>
#include <span>

#include "onnx/scope.hpp"

// Where a rank depends on the run, the rest of the graph is compiled once for each rank.
namespace smelt::onnx {

/// A Squeeze without axes drops whichever sizes are 1. If some are symbolic, this is the If that chooses among the
/// possible axes; its conditions are added to `scope`.
std::optional<NodeProto> squeeze_as_choice(Scope& scope, const NodeProto& node);

/// Whether `node`, which has been lowered, is an If with an output whose rank depends on the branch.
bool leaves_rank_open(const Scope& scope, const NodeProto& node);

/// The If `choice` with the `rest` of `graph` moved into both of its branches. It has the graph's outputs.
NodeProto with_continuation(const Scope& scope, NodeProto choice, std::span<const NodeProto* const> rest,
                            const GraphProto& graph);

}  // namespace smelt::onnx
