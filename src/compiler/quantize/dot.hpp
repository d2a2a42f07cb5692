#pragma once

#include <array>
#include <numeric>
#include <span>

namespace smelt::quantize {

/// `b` is at least as long as `a`. The sums are kept apart so that the compiler may use vectors.
inline float dot(std::span<const float> a, std::span<const float> b) {
  constexpr std::size_t kLanes = 16;
  std::array<float, kLanes> sums{};
  std::size_t at = 0;
  for (; at + kLanes <= a.size(); at += kLanes) {
#pragma GCC unroll 16
    for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[at + lane] * b[at + lane];
  }
  float rest = 0;
  for (; at < a.size(); ++at) rest += a[at] * b[at];
  return std::reduce(sums.begin(), sums.end(), rest);
}

}  // namespace smelt::quantize
