#pragma once

#include <cstdint>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/simd/matrix.hpp"

namespace smelt::backends::cpu {

/// A batch of matrix products cut into blocks of the output, which the threads share evenly.
class Blocks {
 public:
  struct Block {
    std::int64_t batch;
    std::int64_t row;
    std::int64_t rows;
    std::int64_t column;
    std::int64_t columns;
  };

  /// A block has about `most_rows` rows at most. `depth` is the multiplications that one element takes.
  Blocks(std::int64_t batches, std::int64_t rows, std::int64_t columns, std::int64_t depth, std::int64_t most_rows,
         int threads);

  int threads() const { return threads_; }
  std::int64_t count() const { return batches_ * row_blocks_ * column_blocks_; }
  std::int64_t most_rows() const { return ceil_div(tiles_, row_blocks_) * kTileRows; }
  std::int64_t most_columns() const { return ceil_div(panels_, column_blocks_) * panel_columns_; }
  Block operator[](std::int64_t index) const;

 private:
  std::int64_t batches_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t panel_columns_ = matrix_kernels().panel_columns;
  std::int64_t tiles_;
  std::int64_t panels_;
  std::int64_t row_blocks_;
  std::int64_t column_blocks_ = 1;
  int threads_;
};

}  // namespace smelt::backends::cpu
