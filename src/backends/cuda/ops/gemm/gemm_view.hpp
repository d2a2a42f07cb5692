#pragma once

#include <optional>

#include "schedule/layout.hpp"

namespace smelt::backends::cuda {

/// A tensor seen as a stack of matrices with even strides, in elements.
struct MatrixLayout {
  ir::Expr row_stride;
  ir::Shape batch_strides;
};

/// A MatMul or Conv as a batch of products of `rows` x `columns`. A convolution's rows are its pixels, and its batch
/// is its groups.
class GemmView {
 public:
  GemmView(const ir::Graph& graph, const ir::Node& anchor);

  const ir::Shape& batch_shape() const { return batch_shape_; }
  ir::Expr batches() const { return ir::product(batch_shape_); }
  ir::Expr rows() const { return ir::product(row_shape_); }
  const ir::Expr& columns() const { return columns_; }
  /// A gated product has two columns of weights for each of the result's.
  int sums_of_result() const { return sums_of_result_; }
  ir::Expr weight_columns() const { return columns_ * sums_of_result_; }

  /// The index of an element of the output.
  ir::Index output(const ir::Index& batch, const ir::Expr& row, const ir::Expr& column) const;
  /// How a tensor that differs from the output only in having `columns` lies in memory, if the TMA can move it.
  std::optional<MatrixLayout> as_matrices(const schedule::Layout& layout, const ir::Expr& columns, DType dtype) const;

 private:
  ir::Index index(const ir::Index& batch, const ir::Expr& row, const ir::Expr& column, const ir::Expr& columns) const;

  bool is_conv_;
  ir::Shape batch_shape_;
  ir::Shape row_shape_;
  ir::Expr columns_;
  int sums_of_result_ = 1;
};

}  // namespace smelt::backends::cuda
