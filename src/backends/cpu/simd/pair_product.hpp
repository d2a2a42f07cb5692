#pragma once

#include <cstdint>

#include "backends/cpu/simd/rows.hpp"

namespace smelt::backends::cpu {

/// Two neighbouring terms of a sum, each widened to 16 bits. x86 multiplies and adds such pairs in one instruction,
/// which unlike its instruction for bytes cannot saturate.
using Pair = std::int32_t;

/// Exact products of 8-bit matrices for the instruction set of this processor.
struct PairKernels {
  std::int64_t panel_columns;
  /// Widens `count` bytes into pairs. An odd count is padded with 0.
  void (*widen)(Pair* to, const void* from, std::int64_t count, bool is_signed);
  /// `left`, of `rows` by `depth` pairs, times one row-major panel. It writes whole rows of the panel's width.
  void (*multiply)(Rows<std::int32_t> sums, Rows<const Pair> left, const Pair* panel, std::int64_t rows,
                   std::int64_t depth);
};

const PairKernels& pair_kernels();

constexpr Pair pair_of(int first, int second) {
  return static_cast<Pair>(static_cast<std::uint16_t>(first) | static_cast<std::uint32_t>(second) << 16U);
}

}  // namespace smelt::backends::cpu
