#pragma once

#include "any_element.cuh"

namespace smelt {

/// Mirrors CompareArguments on the host.
struct CompareArguments {
  const void* before;
  const void* expected;
  const void* actual;
  u32* largest;  // the bits of two floats: the largest difference, and the largest value that was written
  i64 count;
  int dtype;
};

template <class T>
SMELT_DEVICE void compare_as(const CompareArguments& a) {
  float difference = 0, size = 0;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < a.count; i += i64(gridDim.x) * blockDim.x) {
    const float expected = widen(static_cast<const T*>(a.expected)[i]);
    const float actual = widen(static_cast<const T*>(a.actual)[i]);
    if (expected != actual && (expected == expected || actual == actual)) {
      difference = max_of(difference, fabsf(expected - actual));
    }
    if (isfinite(expected) && expected != widen(static_cast<const T*>(a.before)[i]))
      size = fmaxf(size, fabsf(expected));
  }
  atomicMax(a.largest, bit_cast<u32>(difference));
  atomicMax(a.largest + 1, bit_cast<u32>(size));
}

/// Holds a buffer after one kernel against the same buffer after another.
SMELT_DEVICE void compare(const CompareArguments& a) {
  with_element(a.dtype, [&](auto x) { compare_as<decltype(x)>(a); });
}

}  // namespace smelt
