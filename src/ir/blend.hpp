#pragma once

#include <cstdint>
#include <vector>

#include "smelt/tensor.hpp"

namespace smelt::ir {

/// A matrix of weights that is put together as it is uploaded, so that the host holds no second copy. The value's own
/// tensor is only its first piece.
struct Blend {
  struct Piece {
    Tensor matrix;
    std::vector<std::int32_t> places{};  ///< Where each column goes. Empty if they stay.
  };

  std::vector<Piece> pieces;
  std::vector<float> row_scales{};  ///< Empty for ones.
};

}  // namespace smelt::ir
