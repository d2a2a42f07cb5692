#pragma once

#include <memory>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// For a Map of one wrapping operation on bytes, which needs no wider lanes. Else null.
std::unique_ptr<Kernel> make_byte_arithmetic_kernel(const Site& site, const ir::Node& node);

}  // namespace smelt::backends::cpu
