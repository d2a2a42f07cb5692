#pragma once

#include <vector>

#include "backends/backend.hpp"
#include "ir/builder.hpp"

// Convolutions work with the channels last. A feature map that passes from one segment to another, as into a branch,
// stays in that order, which saves a transposition on each side. Its Tensor still has the value's own shape.
namespace smelt::runtime {

/// By value: whether it is stored so between segments. `inputs` says that of the graph's inputs.
std::vector<bool> choose_channels_last(const ir::Graph& graph, const backends::Backend& backend,
                                       const std::vector<bool>& inputs);

/// The type in which a segment sees such a value's memory, and the moves from and to that type.
ir::Type with_channels_last(ir::Type type);
ir::ValueId move_channels_last(ir::Builder& builder, ir::ValueId x);
ir::ValueId move_channels_back(ir::Builder& builder, ir::ValueId stored);

}  // namespace smelt::runtime
