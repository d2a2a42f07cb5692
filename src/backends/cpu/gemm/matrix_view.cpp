#include "backends/cpu/gemm/matrix_view.hpp"

#include <algorithm>
#include <utility>

namespace smelt::backends::cpu {

std::int64_t offset_of(const View& view, std::size_t axis_count, std::int64_t position) {
  std::int64_t offset = 0;
  for (std::size_t axis = axis_count; axis-- > 0; position /= view.dims[axis]) {
    offset += position % view.dims[axis] * view.strides[axis];
  }
  return offset;
}

std::optional<MatrixView> MatrixView::of(View view, bool is_image, std::size_t batch_rank) {
  if (is_image) {
    for (Dims* sizes : {&view.dims, &view.strides}) std::rotate(sizes->begin() + 1, sizes->begin() + 2, sizes->end());
  }
  if (view.dims.back() > 1 && view.strides.back() != 1) return std::nullopt;
  std::int64_t rows = 1;
  std::int64_t row_step = 0;
  for (std::size_t axis = view.dims.size() - 1; axis-- > batch_rank; rows *= view.dims[axis]) {
    if (rows == 1) row_step = view.strides[axis];
    if (view.dims[axis] > 1 && view.strides[axis] != rows * row_step) return std::nullopt;
  }
  return MatrixView{std::move(view), batch_rank, row_step};
}

std::optional<Destination> Destination::of(const AnchorProblem& problem, const PostOps& ops, std::size_t batch_rank) {
  const auto matrices = [&](const std::optional<View>& view) {
    return view ? MatrixView::of(*view, problem.conv != nullptr, batch_rank) : std::nullopt;
  };
  Destination destination;
  const std::optional<MatrixView> output = matrices(problem.output);
  destination.before_ = matrices(ops.before);
  destination.after_ = matrices(ops.after);
  if (!output || (ops.before && !destination.before_) || (ops.after && !destination.after_)) return std::nullopt;
  destination.output_ = *output;
  destination.bias_ = problem.bias;
  destination.scale_ = ops.scale;
  destination.activation_ = ops.activation;
  return destination;
}

Finish Destination::finish(const Memory& memory, std::int64_t batch) const {
  Finish finish{.out = output_.matrix<float>(memory, batch), .scale = scale_, .activation = activation_};
  if (bias_) finish.bias.data = bias_->data<float>(memory);
  if (before_) finish.before = before_->matrix<const float>(memory, batch);
  if (after_) finish.after = after_->matrix<const float>(memory, batch);
  return finish;
}

std::int64_t Destination::batches() const {
  const Dims& dims = output_.view.dims;
  return element_count({dims.begin(), dims.begin() + static_cast<std::ptrdiff_t>(output_.batch_rank)});
}

}  // namespace smelt::backends::cpu
