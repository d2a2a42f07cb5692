#pragma once

#include <optional>
#include <span>
#include <string>

#include "backends/cuda/target.hpp"

namespace smelt::backends::cuda {

struct DeviceHeader {
  const char* name;
  const char* text;
};

/// The files of kernels/.
std::span<const DeviceHeader> device_headers();

/// Why kernels cannot be compiled, or nothing if they can.
std::optional<std::string> nvrtc_obstacle();
/// Its version and where it was found. Throws if there is an obstacle.
std::string nvrtc_identity();
struct Compiled {
  std::string cubin;
  std::string log;  ///< With the registers and the local memory that it uses.
};
/// Safe from several threads.
Compiled compile_kernel(const std::string& source, const Target& target);

}  // namespace smelt::backends::cuda
