#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "smelt/dtype.hpp"

namespace smelt::backends::cuda {

/// The major version of CUDA that Smelt itself needs of a driver.
constexpr int kOldestDriver = 12;

/// All that the compiler knows about a GPU. The GPU need not be present.
struct Target {
  enum class Family : std::uint8_t { Plain, Turing, Ampere, Hopper };

  int capability = 0;  ///< Such as 90.
  int multiprocessors = 0;
  Family family = Family::Plain;
  bool has_conditionals = false;  ///< Whether its driver's graphs have If, with an else, and While.
  int driver = 0;                 ///< Its driver's major CUDA version, such as 12; 0 if nothing is known.

  /// Such as "sm_90".
  std::string name() const { return "sm_" + std::to_string(capability); }
  std::string_view family_name() const;
  /// A multiprocessor's shared memory.
  int shared_bytes() const;
  /// Whether its tensor cores multiply this type, F32 being rounded to TF32.
  bool multiplies(DType factor) const;
  /// Whether a kernel may start before the one that it follows has ended.
  bool overlaps_kernels() const { return capability >= 90; }
};

/// A typical GPU of an architecture such as "sm_87".
Target target_named(std::string_view arch);
/// The same for a list with commas, without repeats.
std::vector<Target> targets_named(std::string_view list);
std::string serialize(const Target& target);
std::optional<Target> deserialize_target(const std::string& text);

}  // namespace smelt::backends::cuda
