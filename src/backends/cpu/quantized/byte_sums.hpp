#pragma once

#include <memory>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// A zero point in a convolution's weights needs the total of each window of bytes, which is a sum over its pixels'
/// sums. Where floats hold those exactly, this gives them to the pools' kernels, which have no integers.
void total_windows_in_floats(ir::Graph& graph);

/// Turns a sum of dequantised bytes, as a quantised global pool has, into an exact one that is dequantised once.
void sum_bytes_before_scaling(ir::Graph& graph);

/// For a Map that sums dense runs of bytes into words. Else null.
std::unique_ptr<Kernel> make_byte_sum_kernel(const Site& site, const ir::Node& node);

}  // namespace smelt::backends::cpu
