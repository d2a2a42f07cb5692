#pragma once

#include <array>
#include <string>

#include "backends/cuda/codegen/body_emitter.hpp"

// Source text that the Hopper kernels share.
namespace smelt::backends::cuda {

/// Defines the function `name`, one tensor-core instruction with `columns` results in each row.
std::string define_mma(const std::string& name, int columns, DType dtype, bool left_in_registers);
/// Defines the member `name`, which gives one of a problem's sizes.
std::string size_hook(KernelWriter& writer, const char* name, const ir::Expr& size);
/// The two columns of the variable `pair`, both held inside `columns`, as a thread's accumulators come in pairs.
std::array<ir::Expr, 2> pair_columns(Code& code, const ir::Expr& columns);

}  // namespace smelt::backends::cuda
