#pragma once

#include <array>
#include <optional>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"

namespace smelt::backends::cuda {

/// The product that makes an attention's queries, keys and values, counted so that a tile holds all three for one head
/// of one short sequence.
class HeadTiles {
 public:
  /// `result` is how the product's result lies in its buffer.
  static std::optional<HeadTiles> of(const Lowering& product, const MatrixLayout& result, const Lowering& attention);

  /// 1 at the shapes at which a sequence fits in a tile, and that are near enough to the likeliest for it to pay.
  const ir::Expr& applies() const { return applies_; }
  const ir::Expr& sequences() const { return sequences_; }
  const ir::Expr& tokens() const { return tokens_; }
  int head_size() const { return head_size_; }
  int tile_rows() const { return tile_rows_; }
  int tile_columns() const { return 3 * head_size_; }
  /// Rows past a sequence's end included.
  ir::Expr rows() const { return sequences_ * tile_rows(); }
  ir::Expr columns() const { return heads_ * tile_columns(); }

  /// The product's own row, held inside the sequence, and its own column.
  ir::Expr source_row(const ir::Expr& row) const;
  ir::Expr source_column(const ir::Expr& column) const;
  /// The same for the kernel: the body of a function of `row`, and the member `source_column(tile's first, offset)`.
  std::string source_row_text(KernelWriter& writer) const;
  std::string source_column_hook() const;
  /// A matrix with the product's rows, as a stack of sequences.
  MatrixLayout by_sequence(const MatrixLayout& matrix) const;

 private:
  ir::Expr sequences_;
  ir::Expr tokens_;
  std::int64_t heads_ = 0;
  int head_size_ = 0;
  int tile_rows_ = 0;
  ir::Expr applies_;
  // In the product's rows and columns.
  ir::Expr sequence_step_;
  ir::Expr token_step_;
  std::int64_t head_step_ = 0;
  std::array<std::int64_t, 3> starts_{};
};

}  // namespace smelt::backends::cuda
