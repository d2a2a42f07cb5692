#pragma once

#include "backends/cuda/codegen/kernel_writer.hpp"

namespace smelt::backends::cuda {

bool suits_depthwise(const ir::Graph& graph, const ir::Node& anchor);
/// The members from which a `DepthwiseFilter` loads.
std::string depthwise_weight_hooks(KernelWriter& writer);

}  // namespace smelt::backends::cuda
