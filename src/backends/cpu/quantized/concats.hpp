#pragma once

#include "ir/graph.hpp"

namespace smelt::backends::cpu {

/// Where dequantised bytes are joined and then quantised again, quantises each piece, so that no floats are stored.
void quantize_before_concats(ir::Graph& graph);

}  // namespace smelt::backends::cpu
