#pragma once

#include "ir/graph.hpp"

namespace smelt::backends::cpu {

/// A zero point in a convolution's weights needs the total of each window of bytes, which is a sum over its pixels'
/// sums. Where floats hold those exactly, this gives them to the pools' kernels, which have no integers.
void total_windows_in_floats(ir::Graph& graph);

}  // namespace smelt::backends::cpu
