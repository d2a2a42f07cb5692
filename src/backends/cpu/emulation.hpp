#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/backend.hpp"

namespace smelt::backends::cpu {

/// The precision that each product has on the GPU, by its origins. The CPU's own factors are F32 again.
using ProductPrecisions = std::map<std::vector<std::string>, std::string>;

/// Fuses and narrows a segment exactly as for the emulated GPU, and leaves only what the CPU has kernels for. It must
/// not be fused again, which would drop roundings.
ProductPrecisions take_gpu_plan(ir::Graph& graph, const Settings& settings);

}  // namespace smelt::backends::cpu
