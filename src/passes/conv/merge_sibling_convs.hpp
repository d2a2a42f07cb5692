#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Joins the `wanted` convolutions of one tensor that differ only in their filters, as a detector's heads do, so that
/// it is read once and their tiles are wider. It comes after their epilogues have been fused.
void merge_sibling_convs(ir::Graph& graph, const std::function<bool(const ir::Node&)>& wanted);

}  // namespace smelt::passes
