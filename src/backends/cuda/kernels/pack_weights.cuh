#pragma once

#include "any_element.cuh"

namespace smelt {

/// Mirrors PackArguments on the host.
struct PackArguments {
  const void* from;
  void* to;
  const int* places;    // of the innermost axis, or null
  const float* scales;  // of the outermost, or null
  i64 count;
  i64 sizes[8];  // innermost first
  i64 strides[8];
  int rank;
  int interleaved_axis;
  int from_dtype;
  int to_dtype;
};

/// Scatters a dense tensor into the layout and type that its kernel reads.
SMELT_DEVICE void pack_weights(const PackArguments& a) {
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < a.count; i += i64(gridDim.x) * blockDim.x) {
    i64 rest = i, address = 0;
    float scale = 1;
    for (int axis = 0; axis < a.rank; ++axis) {
      i64 place = rest % a.sizes[axis];
      if (a.scales != nullptr && axis == a.rank - 1) scale = a.scales[place];
      if (a.places != nullptr && axis == 0) place = a.places[place];
      if (axis == a.interleaved_axis) place = (place & ~14) | (place & 2) << 2 | (place & 12) >> 1;
      address += place * a.strides[axis];
      rest /= a.sizes[axis];
    }
    float value = 0;
    with_element(a.from_dtype, [&](auto x) { value = float(widen(static_cast<const decltype(x)*>(a.from)[i])); });
    with_element(a.to_dtype, [&](auto x) { assign(static_cast<decltype(x)*>(a.to)[address], value * scale); });
  }
}

}  // namespace smelt
