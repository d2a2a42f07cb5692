#pragma once

#include <functional>

#include "ir/graph.hpp"
#include "passes/fusion/inline_maps.hpp"

namespace smelt::passes {

/// Whether a back end can run `candidate`, a MatMul or Conv of `graph` with a longer epilogue.
using EpilogueRule = std::function<bool(const ir::Graph& graph, const ir::Node& candidate)>;

/// Moves Maps into the Maps that read them, and into the epilogues of the anchors that they read.
void fuse(ir::Graph& graph, const EpilogueRule& takes_epilogue, Inlining level = Inlining::All);

}  // namespace smelt::passes
