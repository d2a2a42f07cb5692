#pragma once

#include <memory>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// Dynamic quantisation finds a tensor's least and greatest elements apart, each row by row. This gives both to one
/// Map, which reads the tensor once and in the order of its memory.
void join_extremes(ir::Graph& graph);

/// For such a Map; else null.
std::unique_ptr<Kernel> make_extremes_kernel(const Site& site, const ir::Node& node);

}  // namespace smelt::backends::cpu
