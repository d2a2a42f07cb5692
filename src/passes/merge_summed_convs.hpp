#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Turns the sum of two pointwise convolutions into one over their joined inputs, so that neither term is stored.
/// `wanted` is asked with the sum's shape. It comes before any fusion.
void merge_summed_convs(ir::Graph& graph, const std::function<bool(const ir::Shape&)>& wanted);

}  // namespace smelt::passes
