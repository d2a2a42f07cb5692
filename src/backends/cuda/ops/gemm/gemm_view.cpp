#include "backends/cuda/ops/gemm/gemm_view.hpp"

#include <algorithm>

#include "backends/cuda/codegen/tma.hpp"

namespace smelt::backends::cuda {

using ir::Expr;

GemmView::GemmView(const ir::Graph& graph, const ir::Node& anchor) : is_conv_(anchor.as<ir::Conv>() != nullptr) {
  const ir::Shape& shape = graph.shape(anchor.outputs.front());
  if (const auto* conv = anchor.as<ir::Conv>()) {
    batch_shape_ = {conv->groups};
    row_shape_ = shape;
    row_shape_.erase(row_shape_.begin() + 1);
    columns_ = shape[1] / conv->groups;
  } else {
    const auto first_row_axis = graph.type(anchor.inputs[1]).rank() == 2 ? shape.begin() : shape.end() - 2;
    batch_shape_.assign(shape.begin(), first_row_axis);
    row_shape_.assign(first_row_axis, shape.end() - 1);
    columns_ = shape.back();
    if (anchor.as<ir::MatMul>()->pairing == ir::MatMul::Pairing::Gated) sums_of_result_ = 2;
  }
}

ir::Index GemmView::index(const ir::Index& batch, const Expr& row, const Expr& column, const Expr& columns) const {
  // An axis of at most one element has one wherever there is a row. Dividing by its size would hide even strides.
  ir::Shape extents = row_shape_;
  std::ranges::replace_if(extents, [](const Expr& extent) { return extent.bounds().high == 1; }, 1);
  ir::Index index = ir::unflatten(row, extents);
  if (is_conv_) {
    index.insert(index.begin() + 1, batch.front() * columns + column);
  } else {
    index.insert(index.begin(), batch.begin(), batch.end());
    index.push_back(column);
  }
  return index;
}

ir::Index GemmView::output(const ir::Index& batch, const Expr& row, const Expr& column) const {
  return index(batch, row, column, columns_);
}

std::optional<MatrixLayout> GemmView::as_matrices(const schedule::Layout& layout, const Expr& columns,
                                                  DType dtype) const {
  ir::Shape shape = batch_shape_;
  shape.insert(shape.end(), {rows(), columns});
  const ir::Index at = ir::coords_of(shape);
  const Expr address = layout.address(index({at.begin(), at.end() - 2}, at[at.size() - 2], at.back(), columns));
  schedule::Layout matrices{layout.buffer, layout.offset};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const auto stride = ir::stride_of(address, axis);
    if (!stride) return std::nullopt;
    matrices.strides.push_back(*stride);
  }
  if (!suits_tma(matrices, shape, shape.size() - 1, dtype)) return std::nullopt;
  return MatrixLayout{matrices.strides[shape.size() - 2], {matrices.strides.begin(), matrices.strides.end() - 2}};
}

}  // namespace smelt::backends::cuda
