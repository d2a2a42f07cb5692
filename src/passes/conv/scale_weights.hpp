#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Moves a computed scale of each input channel, such as a squeeze-and-excite's, from a convolution's one image to its
/// weights, where those are far fewer.
void scale_weights(ir::Graph& graph);

}  // namespace smelt::passes
