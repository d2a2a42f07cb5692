#pragma once

#include "elements.cuh"

namespace smelt {

/// Mirrors PackArguments on the host. Formats are 0 for FP32, 1 for FP16 and 2 for BF16.
struct PackArguments {
  const void* from;
  void* to;
  i64 count;
  i64 sizes[8];  // innermost first
  i64 strides[8];
  int rank;
  int from_format;
  int to_format;
};

/// Scatters a dense tensor of floats into the layout and format that its kernel reads.
SMELT_DEVICE void pack_weights(const PackArguments& a) {
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < a.count; i += i64(gridDim.x) * blockDim.x) {
    i64 rest = i, address = 0;
    for (int axis = 0; axis < a.rank; ++axis) {
      address += rest % a.sizes[axis] * a.strides[axis];
      rest /= a.sizes[axis];
    }
    const float value = a.from_format == 0   ? static_cast<const float*>(a.from)[i]
                        : a.from_format == 1 ? widen(static_cast<const f16*>(a.from)[i])
                                             : widen(static_cast<const bf16*>(a.from)[i]);
    if (a.to_format == 0) assign(static_cast<float*>(a.to)[address], value);
    if (a.to_format == 1) assign(static_cast<f16*>(a.to)[address], value);
    if (a.to_format == 2) assign(static_cast<bf16*>(a.to)[address], value);
  }
}

}  // namespace smelt
