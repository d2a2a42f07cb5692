#pragma once

#include <vector>

#include "ir/builder.hpp"

// The kinds of Map that quantisation can pass through.
namespace smelt::quantize {

/// `max(x, 0)`, in place.
bool is_relu(const ir::Graph& graph, const ir::Node& node);
/// `a + b`, in place, of two tensors of the result's type.
bool is_sum(const ir::Graph& graph, const ir::Node& node);

/// Whether each result is one of its inputs' elements, or 0, chosen by place or by being the largest: movement, padding
/// with zeros, a concatenation or a max pool. Such a node gives the same whether it comes before or after quantising.
bool only_selects(const ir::Graph& graph, const ir::Node& node);
/// Whether a node that only selects takes each result from the same place on axis 1.
bool keeps_channels(const ir::Graph& graph, const ir::Node& node);
/// Builds a node that only selects again, on `inputs` of another element type.
ir::ValueId select_from(ir::Builder& builder, const ir::Node& node, const std::vector<ir::ValueId>& inputs);

}  // namespace smelt::quantize
