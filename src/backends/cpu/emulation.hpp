#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/backend.hpp"

namespace smelt::backends::cpu {

struct Emulation {
  /// The precision that each product has on the GPU, by its origins. The CPU's own factors are F32 again.
  std::map<std::vector<std::string>, std::string> precisions;
  std::map<std::string, ir::Narrowing> watched;  ///< By the message of the check that fails where it overflows.

  /// Throws an `Overflow` if that is what a kernel's failure means.
  void raise_overflow(const Error& failure) const;
};

/// Fuses and narrows a segment exactly as for the emulated GPU, and leaves only what the CPU has kernels for. It must
/// not be fused again, which would drop roundings.
Emulation take_gpu_plan(ir::Graph& graph, const Settings& settings);

}  // namespace smelt::backends::cpu
