#pragma once

#include <optional>

#include "backends/cuda/codegen/lowering.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"

namespace smelt::backends::cuda {

/// An epilogue's load that a kernel can ask for ahead of it: one element for each result, from a stack of matrices
/// whose elements are as wide as the result's.
struct Residual {
  int instruction = -1;
  ir::ValueId source{};
  schedule::Layout layout;  ///< In the result's shape.
  MatrixLayout matrices;
};
std::optional<Residual> find_residual(const Lowering& lowering, const GemmView& view);

}  // namespace smelt::backends::cuda
