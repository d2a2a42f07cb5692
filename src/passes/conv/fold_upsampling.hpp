#pragma once

#include <functional>
#include <optional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// How often a Map repeats its source along each spatial axis, if that is all it does.
std::optional<Dims> repeats_of(const ir::Graph& graph, const ir::Node& map);

/// Makes each `wanted` convolution of repeated pixels a transposed one of the pixels themselves. Taps that read the
/// same pixel are added up, so a 3x3 filter after doubling takes four products in place of nine.
void fold_upsampling(ir::Graph& graph, const std::function<bool(const ir::Node&)>& wanted);

}  // namespace smelt::passes
