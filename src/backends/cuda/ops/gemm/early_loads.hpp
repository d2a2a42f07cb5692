#pragma once

#include <optional>

#include "backends/cuda/codegen/lowering.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"

// The loads of an epilogue that a kernel can ask for ahead of it.
namespace smelt::backends::cuda {

/// A load of one element for each result, from a stack of matrices whose elements are as wide as the result's.
struct Residual {
  int instruction = -1;
  ir::ValueId source{};
  schedule::Layout layout;  ///< In the result's shape.
  MatrixLayout matrices;
};
std::optional<Residual> find_residual(const Lowering& lowering, const GemmView& view);

/// A load of one constant for each column, such as the gains of a residual's norm.
struct Gains {
  int instruction = -1;
  ir::ValueId source{};
};
std::optional<Gains> find_gains(const Lowering& lowering);

}  // namespace smelt::backends::cuda
