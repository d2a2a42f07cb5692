#include "backends/cuda/ops/gemm/head_tiles.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cuda/codegen/code.hpp"

namespace smelt::backends::cuda {

using ir::Expr;

std::optional<HeadTiles> HeadTiles::of(const Lowering& product, const MatrixLayout& result, const Lowering& attention) {
  constexpr std::int64_t kMostTokens = 128;
  constexpr std::int64_t kWidestHead = 64;
  const ir::Shape& shape = attention.graph().shape(attention.input(0));
  const std::int64_t size = shape[3].as_constant().value_or(0);
  const std::int64_t tokens = attention.likely(shape[2]);
  const GemmView view(product.graph(), product.node);
  if (size == 0 || size > kWidestHead || size % 16 != 0 || !shape[1].is_constant() || tokens < 1 ||
      tokens > kMostTokens || view.rows() != shape[0] * shape[2])
    return std::nullopt;
  HeadTiles tiles;
  tiles.sequences_ = shape[0];
  tiles.heads_ = shape[1].constant();
  tiles.tokens_ = shape[2];
  tiles.head_size_ = static_cast<int>(size);
  tiles.tile_rows_ = tokens > 64 ? 128 : 64;
  // A free size may fall short of its likeliest, as long as it still fills most of a tile, or the GPU.
  const auto at_least = [&](const Expr& count, std::int64_t enough) {
    return ir::is_non_negative(count - std::clamp<std::int64_t>(attention.likely(count), 1, enough));
  };
  tiles.applies_ = ir::is_non_negative(tiles.tile_rows_ - shape[2]) * at_least(shape[2], tiles.tile_rows_ * 3 / 4) *
                   at_least(shape[0] * shape[1], attention.compilation.target.multiprocessors);

  // The product's rows run through a sequence first, or as in PyTorch's MultiheadAttention, through the batch.
  const schedule::Layout& whole = product.schedule.layout(product.result());
  const ir::Shape& strides = attention.schedule.layout(attention.input(0)).strides;
  const bool is_sequence_first = shape[2] == 1 || strides[2] == result.row_stride;
  tiles.sequence_step_ = is_sequence_first ? shape[2] : 1;
  tiles.token_step_ = is_sequence_first ? 1 : shape[0];
  tiles.head_step_ = shape[1] == 1 ? 0 : strides[1].as_constant().value_or(-1);
  const ir::Index at = ir::coords_of(shape);
  const Expr row = at[0] * tiles.sequence_step_ + at[2] * tiles.token_step_;
  for (int part = 0; part < 3; ++part) {
    const schedule::Layout& layout = attention.schedule.layout(attention.input(part));
    const Expr start = layout.address(at) - whole.offset - row * result.row_stride - at[1] * tiles.head_step_ - at[3];
    if (layout.buffer != whole.buffer || attention.graph().shape(attention.input(part)) != shape ||
        !start.is_constant() || start.constant() < 0 || tiles.head_step_ < 0 ||
        start.constant() + (tiles.heads_ - 1) * tiles.head_step_ + size > view.columns().constant())
      return std::nullopt;
    tiles.starts_[static_cast<std::size_t>(part)] = start.constant();
  }
  return tiles;
}

Expr HeadTiles::source_row(const Expr& row) const {
  const ir::Index at = ir::unflatten(row, {sequences_, tile_rows()});
  return at[0] * sequence_step_ + min(at[1], tokens_ - 1) * token_step_;
}

Expr HeadTiles::source_column(const Expr& column) const {
  const ir::Index at = ir::unflatten(column, {heads_, 3, head_size_});
  const Expr start = starts_[0] + min(at[1], 1) * (starts_[1] - starts_[0]) + at[1] / 2 * (starts_[2] - starts_[1]);
  return start + at[0] * head_step_ + at[2];
}

std::string HeadTiles::source_row_text(KernelWriter& writer) const {
  Code code(writer);
  const std::string row = code.index(source_row(code.coordinate("row", rows())));
  return code.text() + "return " + row + ";";
}

std::string HeadTiles::source_column_hook() const {
  return member(
      "int source_column(int first, int offset)",
      fmt::format("return first / kColumns * {0} + offset % {1} + (offset < {1} ? {2} : offset < 2 * {1} ? {3} : {4});",
                  head_step_, head_size_, starts_[0], starts_[1], starts_[2]));
}

MatrixLayout HeadTiles::by_sequence(const MatrixLayout& matrix) const {
  return {matrix.row_stride * token_step_, {matrix.row_stride * sequence_step_}};
}

}  // namespace smelt::backends::cuda
