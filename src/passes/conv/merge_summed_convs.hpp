#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>

#include "ir/analysis.hpp"
#include "ir/builder.hpp"

namespace smelt::passes {

/// Turns the sum of two pointwise convolutions into one over their joined inputs, so that neither term is stored.
/// `wanted` is asked with the sum's shape. It comes before any fusion.
void merge_summed_convs(ir::Graph& graph, const std::function<bool(const ir::Shape&)>& wanted);

/// Whether it is a dense convolution with constant F32 weights, which no rewrite has padded.
bool has_plain_filter(const ir::Graph& graph, const ir::Node& node);
/// Whether it is one of those, with one tap, no padding and no epilogue.
bool is_pointwise(const ir::Graph& graph, const ir::Node& node);
/// The places in `nodes` of two such convolutions, if `sum` adds them.
std::optional<std::array<int, 2>> summed_convs(const ir::Graph& graph, const ir::UseIndex& uses,
                                               std::span<const ir::Node> nodes, const ir::Node& sum);
/// Joins their inputs, and returns the one convolution. It has no output, and is not in the graph.
ir::Node joined_conv(ir::Builder& builder, const ir::Node& first, const ir::Node& second);

}  // namespace smelt::passes
