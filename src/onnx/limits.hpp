#pragma once

#include <cstddef>

#include "base/fail.hpp"

// What no real model comes near, and a damaged or hostile one is refused at. docs/limits.md lists them.
namespace smelt::onnx {

inline constexpr std::size_t kHighestRank = 32;
/// Beyond those that the file spells out.
inline constexpr double kMostExpandedNodes = 1e6;
inline constexpr std::size_t kMostDensifiedBytes = std::size_t{1} << 31U;

inline void check_rank(std::size_t rank) {
  if (rank > kHighestRank) fail(ErrorKind::Unsupported, "a rank of {} is over the limit of {}", rank, kHighestRank);
}

}  // namespace smelt::onnx
