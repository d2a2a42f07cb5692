#pragma once

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// The passes that decide what each kernel computes, and in which types. The CPU's emulation shares them.
void plan_arithmetic(Compilation& compilation, ir::Graph& graph);
/// The GPU's own passes, from a stored graph to one node for each kernel.
schedule::Schedule prepare(Compilation& compilation, ir::Graph graph);

}  // namespace smelt::backends::cuda
