#pragma once

#include "backends/cuda/target.hpp"

namespace smelt::backends::cuda {

/// The GPU of this index, if there is one.
std::optional<Target> present_target(int device_index);

}  // namespace smelt::backends::cuda
