#pragma once

#include "passes/fusion/fuse.hpp"

namespace smelt::passes {

/// Lets each anchor absorb the Map that alone reads it, if that reads each element once. Returns whether any did.
bool fuse_epilogues(ir::Graph& graph, const EpilogueRule& takes_epilogue);

}  // namespace smelt::passes
