#pragma once

#include <memory>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// For a Map that is a rotary embedding of dense heads, whose pairs are neighbours or lie half a head apart. Else null.
std::unique_ptr<Kernel> make_rotation_kernel(const Site& site, const ir::Node& node);

}  // namespace smelt::backends::cpu
