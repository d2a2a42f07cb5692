#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {

/// Tensors of one shape, cut into the longest rows that are dense in all of them.
class DenseRows {
 public:
  /// A block has at most this many columns.
  static constexpr std::int64_t kLongestPiece = 8192;

  struct Block {
    std::int64_t row;
    std::int64_t rows;
    std::int64_t column;
    std::int64_t columns;
  };

  /// Nothing if the tensors are empty, or the rows too short for vectors.
  static std::optional<DenseRows> of(const std::vector<View>& tensors);

  std::int64_t count() const { return element_count(views_[0].dims); }

  template <class T>
  Rows<T> rows_of(const Memory& memory, std::size_t tensor, const Block& block) const {
    const View& view = views_[tensor];
    const std::size_t outer = view.dims.size() - 1;
    return {view.data<T>(memory) + offset_of(view, outer, block.row) + block.column, view.strides[outer - 1]};
  }

  /// Calls `visit(thread, block)` for blocks that cover the tensors.
  template <class Visit>
  void share(int threads, const Visit& visit) const {
    const Dims& dims = views_[0].dims;
    const std::int64_t length = dims.back();
    const std::int64_t height = dims[dims.size() - 2];
    const std::int64_t pieces = ceil_div(length, kLongestPiece);
    parallel_ranges(threads, count() / length * pieces, [&](int thread, std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const std::int64_t rows = pieces > 1 ? 1 : std::min(end - begin, height - begin % height);
        const std::int64_t column = begin % pieces * kLongestPiece;
        visit(thread, Block{begin / pieces, rows, column, std::min(kLongestPiece, length - column)});
        begin += rows;
      }
    });
  }

 private:
  std::vector<View> views_;  ///< Of two axes or more.
};

}  // namespace smelt::backends::cpu
