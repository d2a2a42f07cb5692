#pragma once

#include <memory>

#include "backends/backend.hpp"
#include "backends/cuda/codegen/lowering.hpp"
#include "backends/cuda/device/residents.hpp"

namespace smelt::backends::cuda {

/// A session whose work goes into the graph that `stream` is capturing. All that it allocates stays until it ends, so
/// no later run disturbs a replay. `context` must be current.
std::unique_ptr<Session> make_capture(const Compilation& compilation, const Residents& residents, CUcontext context,
                                      CUstream stream);

}  // namespace smelt::backends::cuda
