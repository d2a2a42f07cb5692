#include "passes/fusion/fuse.hpp"

#include "passes/fusion/fuse_epilogues.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/fusion/nest_concats.hpp"
#include "passes/fusion/rejoin_slices.hpp"

namespace smelt::passes {

void fuse(ir::Graph& graph, const EpilogueRule& takes_epilogue, Inlining level) {
  nest_concats(graph);
  rejoin_slices(graph);
  // Anchors choose before reductions do: in an epilogue, arithmetic is done once and hides behind the next tile.
  inline_maps(graph, Inlining::Elementwise);
  while (fuse_epilogues(graph, takes_epilogue)) inline_maps(graph, Inlining::Movement);
  inline_maps(graph, level);
}

}  // namespace smelt::passes
