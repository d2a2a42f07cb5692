#pragma once

#include <cstdint>

#include "backends/cpu/map/operation.hpp"

namespace smelt::backends::cpu {

/// The floats in the widest vector of any target.
inline constexpr std::int64_t kVectorLanes = 16;

/// The vector kernels for the instruction set of this processor.
struct Simd {
  const char* name;
  /// Null for an operation that has no kernel. Select takes any lanes of 32 bits.
  Operation (*float_operation)(ir::Op op);
  /// As `spread_operation`, for lanes of 32 bits.
  Operation spread;
};

const Simd& simd();

}  // namespace smelt::backends::cpu
