#include "backends/cpu/simd/rotation.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rotation.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

template <std::int64_t kStep>
void rotate(float* to, const float* from, const float* cosines, const float* sines, std::int64_t length,
            std::int64_t pairs) {
  const std::int64_t distance = kStep == 1 ? pairs : 1;
  for (const float* end = from + length; from != end; from += 2 * pairs, to += 2 * pairs) {
#pragma omp simd
    for (std::int64_t i = 0; i < pairs; ++i) {
      const float first = from[i * kStep];
      const float second = from[i * kStep + distance];
      to[i * kStep] = first * cosines[i] - second * sines[i];
      to[i * kStep + distance] = second * cosines[i] + first * sines[i];
    }
  }
}

void rotate_heads(float* to, const float* from, const float* cosines, const float* sines, std::int64_t length,
                  Pairing pairing) {
  (pairing.is_interleaved ? rotate<2> : rotate<1>)(to, from, cosines, sines, length, pairing.pairs);
}

}  // namespace

RotateHeads target_head_rotator() { return rotate_heads; }

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_head_rotator);

RotateHeads head_rotator() { return HWY_DYNAMIC_DISPATCH(target_head_rotator)(); }

}  // namespace smelt::backends::cpu
#endif
