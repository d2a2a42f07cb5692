#pragma once

#include <string>

#include "smelt/options.hpp"

namespace smelt::compiler {

struct DeviceChoice {
  Device device;
  std::string obstacle;  ///< Why "auto" could not take the GPU; else empty.
};

/// Throws unless Smelt can build at these options on some machine.
void check_options(const BuildOptions& options);
DeviceChoice choose_for_build(const BuildOptions& options);
/// "auto" prefers the kind of device that the engine was built for.
DeviceChoice choose_for_load(const LoadOptions& options, Device::Kind built_for);

}  // namespace smelt::compiler
