#pragma once

#include <memory>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// A Map from each byte to a byte, such as a quantised activation, as a table of its 256 results. Null for other Maps.
std::unique_ptr<Kernel> make_byte_table_kernel(const Site& site, const ir::Node& node);

}  // namespace smelt::backends::cpu
