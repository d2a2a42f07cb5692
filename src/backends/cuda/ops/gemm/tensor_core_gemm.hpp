#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"
#include "backends/cuda/ops/gemm/residual.hpp"
#include "schedule/memory_plan.hpp"

namespace smelt::backends::cuda {

bool runs_on_tensor_cores(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node);

/// An anchor as the tensor cores of every family see it: factors whose depth is contiguous, and is taken in steps.
class TensorCoreGemm {
 protected:
  /// A convolution's filter, in three dimensions, of which the first may not be its own.
  enum Axis : std::uint8_t { kDeep, kDown, kAcross, kAxes };
  struct Filter {
    Dims taps{1, 1, 1};
    Dims strides{1, 1, 1};
    Dims dilations{1, 1, 1};
    ir::Shape pads{0, 0, 0};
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
  std::int64_t taps() const { return element_count(filter_.taps); }
  ir::Expr steps_per_tap() const { return ir::ceil_div(depth_, step_elements()); }
  /// A convolution's shape or strides with three spatial axes. Those that it lacks are `filler`.
  static ir::Shape in_three_dimensions(ir::Shape shape, const ir::Expr& filler);

  /// Where each of a convolution's rows and steps starts in its input.
  struct Window {
    ir::Expr image;
    ir::Index corner{};
  };
  Window window_of(const ir::Expr& row) const;
  struct Tap {
    ir::Expr channel;
    ir::Index shift{};
  };
  Tap tap_of(const ir::Expr& step) const;

  /// Constant weights are padded with zeros to whole steps, and `interleaved` as `Weight` describes.
  RightFactor right_factor(KernelWriter& writer, bool interleaved) const;
  /// A constant along the columns, in F32 and with room for a tile past their end.
  Operand padded_vectors(KernelWriter& writer, ir::ValueId value, bool interleaved) const;
  std::string bias_hook(KernelWriter& writer, bool interleaved) const;
  /// Whether the result's moments, if it gives any, have a part for each tile of this width.
  bool has_parts_for(int tile_columns) const;
  /// The members that row_moments.cuh and strip_moments.cuh ask for. `source_row` is the body of a function that finds
  /// the product's own row for the kernel's `row`.
  std::string moment_hooks(KernelWriter& writer, const std::string& source_row = "return row;") const;
  /// The epilogue at a run's `points`, of the sums `x` and the `RowMoments` `moments`, to which it adds the results if
  /// `is_inside`. If it is staged, it takes `residual_` from the word `residual`.
  std::vector<std::string> finish_run(Code& code, std::vector<Point>& points, bool stages_residual) const;
  /// The epilogue's arithmetic for each sum.
  int epilogue_cost() const;
  /// Whether it does nothing that a link of a chain cannot, and whether it can then be a later one.
  bool can_be_link() const;
  bool can_read_from_chip() const;
  bool reads_moments() const;
  bool norms_residual() const;
  bool gives_moments() const { return has_table() && !gives_statistics(); }
  bool gives_statistics() const { return has_table() && lowering_.node.as<ir::Conv>() != nullptr; }
  bool has_workspace() const {
    return schedule::is_workspace_of_product(lowering_.graph(), lowering_.node, lowering_.node.outputs.back());
  }
  std::string detail(const std::string& tactic) const;

  Lowering lowering_;
  GemmView view_;
  DType dtype_;
  Filter filter_;
  ir::Expr depth_;  ///< Of one tap.
  int row_bytes_ = 128;
  bool right_is_constant_ = false;
  std::optional<MatrixLayout> left_;  ///< Unset if it is read in windows.
  std::optional<Residual> residual_;

 private:
  bool has_table() const { return lowering_.node.outputs.size() > (has_workspace() ? 2 : 1); }
  void describe_filter(const ir::Conv& conv);

  std::string factor_hook(KernelWriter& writer) const;
  std::string statistics_hooks(KernelWriter& writer) const;
};

}  // namespace smelt::backends::cuda
