#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// I8 with a zero point of -128 is U8 with none, and U8 with 128 is I8 with none. A tensor that is only quantised to
/// be dequantised takes the type that needs none, so that a convolution can pad it with 0.
void recentre_quantizers(ir::Graph& graph);

}  // namespace smelt::passes
