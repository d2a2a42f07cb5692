#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Gives a pointwise convolution the pixels that its input repeats, and repeats its results. Where the input joins them
/// to others, as in a detector's neck, those get a convolution of their own, to which the repeated results are added.
/// `wanted` is asked with the convolution and the shape of the repeated pixels. It comes before any fusion.
void delay_upsampling(ir::Graph& graph, const std::function<bool(const ir::Node&, const ir::Shape&)>& wanted);

}  // namespace smelt::passes
