#pragma once

#include <array>
#include <string>
#include <vector>

#include "backends/cuda/codegen/body_emitter.hpp"

// Source text that the tensor-core kernels share.
namespace smelt::backends::cuda {

/// With the left factor in registers, the right one may be transposed: its rows then run along the result's.
enum class MmaForm : std::uint8_t {
  Accumulating,
  Overwriting,
  LeftInRegisters,
  OverwritingFromRegisters,
  RightTransposed
};

/// Defines the function `name`, one of Hopper's instructions with `columns` results in each row.
std::string define_mma(const std::string& name, int columns, DType left, DType right,
                       MmaForm form = MmaForm::Accumulating);
/// Defines the member `name`, which gives one of a problem's sizes.
std::string size_hook(KernelWriter& writer, const char* name, const ir::Expr& size);
/// The `width` columns of the variable `run`, all held inside `columns` by a tile of `tile` that overhangs them.
std::vector<ir::Expr> run_columns(Code& code, const ir::Expr& columns, int width, int tile);
/// Stores a run of the result at `indices`, as far as it lies inside `columns`.
void store_run(Code& code, const ir::Expr& columns, const ir::Expr& first_column, std::span<const ir::Index> indices,
               std::span<const std::string> values);

}  // namespace smelt::backends::cuda
