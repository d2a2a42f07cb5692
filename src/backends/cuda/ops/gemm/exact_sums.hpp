#pragma once

#include <functional>
#include <string>

#include "backends/cuda/codegen/code.hpp"

namespace smelt::backends::cuda {

/// Whether its kernel makes products that the model does not have.
bool needs_exact_sums(const ir::Graph& graph, const ir::Node& anchor);

/// A convolution's `weight_kinds`, row-major.
Operand kinds_operand(const Lowering& lowering, const Tensor& kinds);

/// How a kernel numbers a convolution's sums, and holds its weights.
struct SumPlaces {
  ir::Expr rows;
  /// The output's index of a group, a row, and a column of the group.
  std::function<ir::Index(const ir::Index& batch, const ir::Expr& row, const ir::Expr& column)> output;
  std::function<Operand()> weights;
  bool start_from_bias = true;
  bool is_interleaved = false;  ///< The columns are, as `Weight` describes.
};

/// The members that exact_sums.cuh asks for.
std::string exact_sum_hooks(KernelWriter& writer, const SumPlaces& places);
/// The text of an anchor's factor at `slot`, in one term of the result at `at`.
std::string factor_at(Code& code, const ir::Index& at, const ir::Index& term, int slot,
                      const std::function<Operand(int)>& operand);

}  // namespace smelt::backends::cuda
