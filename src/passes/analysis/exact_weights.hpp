#pragma once

#include <cmath>
#include <cstdint>

#include "reference/scalar.hpp"
#include "smelt/tensor.hpp"

namespace smelt::passes {

/// A whole number of 256ths.
inline bool is_exact_weight(double weight) { return std::floor(weight * 256) == weight * 256; }

/// Such weights count or select, and were not trained. Their sums may be exact, and be floored or compared, so a
/// rewrite must not add a rounding.
inline bool has_exact_weights(const Tensor& weights) {
  for (std::int64_t i = 0, count = weights.element_count(); i < count; ++i) {
    if (!is_exact_weight(reference::load(weights.dtype(), weights.data(), i).as_float())) return false;
  }
  return true;
}

}  // namespace smelt::passes
