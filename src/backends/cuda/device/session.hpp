#pragma once

#include <memory>

#include "backends/backend.hpp"
#include "backends/cuda/codegen/lowering.hpp"
#include "backends/cuda/device/residents.hpp"

namespace smelt::backends::cuda {

/// `compilation` and `residents` must outlive the session.
std::unique_ptr<Session> make_session(const Compilation& compilation, const Residents& residents, int device_index);

}  // namespace smelt::backends::cuda
