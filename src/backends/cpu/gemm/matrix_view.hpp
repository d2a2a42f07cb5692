#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/anchor_problem.hpp"
#include "backends/cpu/post_ops.hpp"
#include "backends/cpu/simd/matrix.hpp"

namespace smelt::backends::cpu {

/// The offset of row-major `position` among the first `axis_count` axes of `view`.
std::int64_t offset_of(const View& view, std::size_t axis_count, std::int64_t position);

/// A tensor as a batch of matrices with dense rows.
struct MatrixView {
  View view;
  std::size_t batch_rank = 0;
  std::int64_t row_step = 0;

  /// The last axis, or an image's channels, are the columns, and the other axes after the batch's are the rows. Nothing
  /// if the strides do not allow that.
  static std::optional<MatrixView> of(View view, bool is_image, std::size_t batch_rank = 0);

  template <class T>
  Rows<T> matrix(const Memory& memory, std::int64_t batch) const {
    return {view.data<T>(memory) + offset_of(view, batch_rank, batch), row_step};
  }
};

/// An anchor's output, its bias and its post-ops, as matrices.
class Destination {
 public:
  static std::optional<Destination> of(const AnchorProblem& problem, const PostOps& ops, std::size_t batch_rank = 0);

  Finish finish(const Memory& memory, std::int64_t batch = 0) const;
  std::int64_t batches() const;
  std::int64_t rows() const { return element_count(output_.view.dims) / batches() / columns(); }
  std::int64_t columns() const { return output_.view.dims.back(); }

 private:
  MatrixView output_;
  std::optional<View> bias_;
  std::optional<MatrixView> before_;
  std::optional<MatrixView> after_;
  float scale_ = 1;
  Activation activation_;
};

}  // namespace smelt::backends::cpu
