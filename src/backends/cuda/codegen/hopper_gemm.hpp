#pragma once

#include <optional>

#include "backends/cuda/codegen/gemm_tactic.hpp"
#include "backends/cuda/codegen/gemm_view.hpp"
#include "backends/cuda/codegen/kernel_writer.hpp"
#include "backends/cuda/codegen/patches.hpp"

namespace smelt::backends::cuda {

/// One anchor as a product on Hopper's tensor cores, for any tactic.
class HopperGemm {
 public:
  /// The ways to bring its left factor into shared memory.
  static std::vector<HopperGemm> forms(const Lowering& lowering);

  GemmWork work(const ir::Bindings& symbols) const;
  std::string name(const GemmTactic& tactic) const;
  Kernel kernel(const GemmTactic& tactic) const;

 private:
  /// A convolution's filter, in two dimensions, the height first.
  struct Filter {
    Dims taps{1, 1};
    Dims strides{1, 1};
    Dims dilations{1, 1};
    ir::Shape pads{0, 0};
    std::int64_t merged_taps = 1;  ///< Taps along the width that are read as one run of channels.
  };

  explicit HopperGemm(const Lowering& lowering);
  void describe_filter(const ir::Conv& conv);
  void merge_taps();
  void find_residual();
  std::optional<Patches> find_patches() const;
  std::vector<int> row_widths() const;
  std::int64_t step_elements() const { return row_bytes_ / static_cast<std::int64_t>(size_of(dtype_)); }
  std::int64_t taps() const { return filter_.taps[0] * filter_.taps[1]; }
  ir::Expr steps_per_tap() const { return ir::ceil_div(depth_, step_elements()); }
  ir::Expr steps() const { return steps_per_tap() * (patches_ ? 1 : taps()); }
  int staged_bytes() const { return staged_ ? static_cast<int>(size_of(lowering_.result_dtype())) : 0; }
  /// Set if the weights' columns are interleaved, as staged 8-bit results need.
  std::optional<int> interleaving(int axis) const { return staged_bytes() == 1 ? std::optional(axis) : std::nullopt; }
  int run_width() const { return staged_bytes() == 1 ? 4 : 2; }
  ir::Expr rows() const { return patches_ ? patches_->rows() : view_.rows(); }

  std::string left_hook(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string window_hook(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string right_hooks(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string staging_hooks(KernelWriter& writer, int chunk_columns) const;
  std::string finish_hook(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string bias_hook(KernelWriter& writer) const;

  Lowering lowering_;
  GemmView view_;
  DType dtype_;
  Filter filter_;
  ir::Expr depth_;  ///< Of one tap.
  int row_bytes_ = 128;
  bool right_is_constant_ = false;
  std::optional<Patches> patches_;
  std::optional<MatrixLayout> left_;    ///< Unset if it is read in windows or patches.
  std::optional<MatrixLayout> staged_;  ///< The result's, if it leaves through the TMA.
  int residual_ = -1;                   ///< The epilogue's load that the TMA serves.
  passes::Layout residual_layout_;      ///< Of what that load reads, in the result's shape.
};

}  // namespace smelt::backends::cuda
