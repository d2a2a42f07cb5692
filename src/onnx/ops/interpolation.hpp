#pragma once

#include "onnx/ops/scalars.hpp"

namespace smelt::onnx {

/// The weight of a sample at `distance` in cubic convolution with the coefficient `a`.
inline Scalar cubic_weight(Scalar distance, double a) {
  const Scalar x = abs(distance);
  const Scalar near = (x * (a + 2) - (a + 3)) * x * x + 1.0;
  const Scalar far = (((x - 5.0) * x + 8.0) * x - 4.0) * a;
  return select(x <= like(x, 1), near, select(x < like(x, 2), far, like(x, 0)));
}

/// A position between two samples of one axis.
struct Between {
  int axis;
  Expr low;
  Expr high;
  Scalar fraction;
};

/// Interpolates linearly along each of `axes`, with the other positions taken from `at`.
inline Scalar interpolate(const Index& at, std::span<const Between> axes,
                          const std::function<Scalar(const Index&)>& sample) {
  if (axes.empty()) return sample(at);
  const Between& first = axes.front();
  const Scalar low = interpolate(with(at, first.axis, first.low), axes.subspan(1), sample);
  const Scalar high = interpolate(with(at, first.axis, first.high), axes.subspan(1), sample);
  const Scalar fraction = cast(first.fraction, low.type());
  return low * (1.0 - fraction) + high * fraction;
}

}  // namespace smelt::onnx
