#pragma once

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

bool uses_tensor_cores(const Compilation& compilation, const ir::Graph& graph, const ir::Node& anchor);
/// The GPU's own passes, from a stored graph to one node for each kernel.
passes::Schedule prepare(const Compilation& compilation, ir::Graph graph);

}  // namespace smelt::backends::cuda
