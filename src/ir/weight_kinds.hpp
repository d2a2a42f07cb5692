#pragma once

#include <cmath>
#include <limits>

#include "ir/graph.hpp"

namespace smelt::ir {

/// Of the weight at a row-major position.
inline WeightKind weight_kind(const Conv& conv, std::int64_t position) {
  return conv.weight_kinds ? static_cast<const WeightKind*>(conv.weight_kinds->data())[position] : WeightKind::Plain;
}

/// What the weight adds to a sum.
template <class T>
T term_of(T input, T weight, WeightKind kind) {
  if (kind == WeightKind::Filler) return 0;
  return kind == WeightKind::Mixed && std::isinf(input) ? std::numeric_limits<T>::quiet_NaN() : input * weight;
}

}  // namespace smelt::ir
