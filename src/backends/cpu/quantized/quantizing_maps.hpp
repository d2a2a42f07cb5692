#pragma once

#include <memory>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// For a Map that quantises a tensor, or the sum or product of two quantised ones, or that pads bytes. Else null.
std::unique_ptr<Kernel> make_quantizing_kernel(const Site& site, const ir::Node& node);

}  // namespace smelt::backends::cpu
