#pragma once

#include <optional>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// A float MatMul or Conv at one shape, with no empty tensor.
struct AnchorProblem {
  const ir::Conv* conv = nullptr;  ///< Null for a MatMul.
  Dims pads;                       ///< A convolution's, at the near ends.
  View input;
  View weights;  ///< The second factor, constant or not.
  std::optional<View> bias;
  View output;
};

}  // namespace smelt::backends::cpu
