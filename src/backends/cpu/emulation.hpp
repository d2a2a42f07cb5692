#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/backend.hpp"

namespace smelt::backends::cpu {

/// The precision that each product has on the GPU, by its origins. The CPU's own factors are F32 again.
using ProductPrecisions = std::map<std::vector<std::string>, std::string>;

/// Whether the options ask for a GPU's rounding, at a precision where that differs from the CPU's.
bool emulates(const BuildOptions& options);

/// Fuses and narrows a segment exactly as for a Hopper GPU, and leaves only what the CPU has kernels for. It must not
/// be fused again, which would drop roundings.
ProductPrecisions take_gpu_plan(ir::Graph& graph, const Settings& settings);

}  // namespace smelt::backends::cpu
