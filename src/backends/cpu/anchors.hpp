#pragma once

#include <memory>
#include <optional>

#include "backends/cpu/anchor_problem.hpp"
#include "passes/precision/widen_anchors.hpp"

namespace smelt::backends::cpu {

// What the passes ask about a MatMul or a Conv.
bool runs_as_map(const ir::Graph& graph, const ir::Node& node);
/// Those that the float kernels compute exactly, and faster.
passes::ProductTest integer_products_in_floats(const ir::Graph& whole);
schedule::LayoutRule layout_rule(const ir::Graph& whole);

/// Picks the fastest routine that can compute a MatMul or a Conv at the site's shape.
std::unique_ptr<Kernel> make_anchor_kernel(const Site& site, const ir::Node& node, const ir::PackedWeights* low_bit);

/// Fusion casts an integer sum to I32, which it is already. Without that cast, an epilogue can read it as a float.
void drop_casts_of_sums(ir::Graph& graph);

}  // namespace smelt::backends::cpu
