#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"

namespace smelt::backends::cuda {

/// An anchor as the tensor cores of every family see it: factors whose depth is contiguous, and is taken in steps.
class TensorCoreGemm {
 protected:
  /// A convolution's filter, in two dimensions, the height first.
  struct Filter {
    Dims taps{1, 1};
    Dims strides{1, 1};
    Dims dilations{1, 1};
    ir::Shape pads{0, 0};
    std::int64_t merged_taps = 1;  ///< Taps along the width that are read as one run of channels.
  };

  /// The right factor, with one row for each of the result's columns.
  struct RightFactor {
    Operand tensor;
    MatrixLayout layout;
    ir::Expr columns;
    ir::Expr depth;
  };

  explicit TensorCoreGemm(const Lowering& lowering);
  void merge_taps();
  std::vector<int> row_widths() const;
  std::int64_t step_elements() const { return row_bytes_ / static_cast<std::int64_t>(size_of(dtype_)); }
  std::int64_t taps() const { return filter_.taps[0] * filter_.taps[1]; }
  ir::Expr steps_per_tap() const { return ir::ceil_div(depth_, step_elements()); }
  /// A convolution's shape or strides with a height, which is `filler` if it has none.
  static ir::Shape in_two_dimensions(ir::Shape shape, const ir::Expr& filler);

  /// Constant weights are padded with zeros to whole steps, and `interleaved` as `Weight` describes.
  RightFactor right_factor(KernelWriter& writer, bool interleaved) const;
  std::string bias_hook(KernelWriter& writer, bool interleaved) const;
  std::string detail(const std::string& tactic) const;

  Lowering lowering_;
  GemmView view_;
  DType dtype_;
  Filter filter_;
  ir::Expr depth_;  ///< Of one tap.
  int row_bytes_ = 128;
  bool right_is_constant_ = false;
  std::optional<MatrixLayout> left_;  ///< Unset if it is read in windows.

 private:
  void describe_filter(const ir::Conv& conv);
};

}  // namespace smelt::backends::cuda
