#pragma once

#include "elements.cuh"

namespace smelt {

/// Calls `visit` with an element of the type that has ONNX's number `dtype`, for kernels that serve all the types of
/// products' factors.
template <class Visit>
SMELT_DEVICE void with_element(int dtype, Visit visit) {
  if (dtype == 1) visit(float{});
  if (dtype == 2) visit(u8{});
  if (dtype == 3) visit(i8{});
  if (dtype == 10) visit(f16{});
  if (dtype == 16) visit(bf16{});
  if (dtype == 17) visit(f8e4m3fn{});
}

}  // namespace smelt
