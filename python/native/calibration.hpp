#pragma once

#include "common.hpp"

namespace smelt::python {

/// From the dictionary that `smelt.build` makes, which must outlive the build. What the samples' iterator raises ends
/// the build and reaches its caller unchanged.
CalibrationOptions calibration_options(const nb::dict& given);

}  // namespace smelt::python
