#pragma once

#include <memory>
#include <span>

#include "backends/cuda/cubin_store.hpp"
#include "backends/cuda/program.hpp"

namespace smelt::backends::cuda {

/// Gives the programs' steps the tactics that the timing cache names. Within the options' budget, it first times those
/// that the cache lacks on GPU `device_index`. The steps' kernels must still have their source.
void tune(std::span<const std::shared_ptr<CudaProgram>> programs, const Compilation& compilation,
          const Settings& settings, CubinStore& cubins, int device_index);

}  // namespace smelt::backends::cuda
