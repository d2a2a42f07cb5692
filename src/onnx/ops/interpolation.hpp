#pragma once

#include <span>

#include "onnx/ops/scalars.hpp"

namespace smelt::onnx {

/// The weight of a sample at `distance` in cubic convolution with the coefficient `a`.
inline Scalar cubic_weight(Scalar distance, double a) {
  const Scalar x = abs(distance);
  const Scalar near = (x * (a + 2) - (a + 3)) * x * x + 1.0;
  const Scalar far = (((x - 5.0) * x + 8.0) * x - 4.0) * a;
  return select(x <= like(x, 1), near, select(x < like(x, 2), far, like(x, 0)));
}

/// The nearest position inside an axis of `size`.
inline Expr clamped(const Expr& position, const Expr& size) { return max(min(position, size - 1), 0); }

/// Where a position lands if the axis is mirrored about its first and last elements.
inline Expr reflected(const Expr& position, const Expr& size) {
  const Expr phase = position % max(2 * size - 2, 1);
  return min(phase, 2 * size - 2 - phase);
}

/// The samples along one axis that make up a value, and their weights.
struct Taps {
  int axis = 0;
  Index positions;
  Scalars weights;
};

/// The two neighbours of `x`. They may lie outside the tensor.
inline Taps linear_taps(int axis, Scalar x) {
  const Expr low = to_index(floor(x));
  const Scalar fraction = x - floor(x);
  return {axis, {low, low + 1}, {1.0 - fraction, fraction}};
}

/// The same with the edges of an axis of `size` repeated.
inline Taps clamped_linear_taps(int axis, Scalar x, const Expr& size) {
  Taps taps = linear_taps(axis, min(max(x, like(x, 0)), number_like(x, size - 1)));
  for (Expr& position : taps.positions) position = clamped(position, size);
  return taps;
}

/// The weighted sum over all the combinations of taps, with the other positions taken from `at`.
inline Scalar interpolate(const Index& at, std::span<const Taps> axes,
                          const std::function<Scalar(const Index&)>& sample) {
  if (axes.empty()) return sample(at);
  const Taps& taps = axes.front();
  Scalar total;
  for (std::size_t i = 0; i < taps.positions.size(); ++i) {
    const Scalar value = interpolate(with(at, taps.axis, taps.positions[i]), axes.subspan(1), sample);
    const Scalar term = value * cast(taps.weights[i], value.type());
    total = i == 0 ? term : total + term;
  }
  return total;
}

}  // namespace smelt::onnx
