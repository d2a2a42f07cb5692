#include "backends/cpu/gemm/blocks.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

// Fetching a block's weights costs as much as this many more rows; fetching its rows, as this many more columns.
constexpr std::int64_t kRowsLostToWeights = 12;
constexpr std::int64_t kColumnsLostToRows = 12;
// The next kernel shares out rows, and so fetches a share of the columns from other cores.
constexpr std::int64_t kDepthLostToReaders = 12;

}  // namespace

Blocks::Blocks(std::int64_t batches, std::int64_t rows, std::int64_t columns, std::int64_t depth,
               std::int64_t most_rows, int threads)
    : batches_(batches),
      rows_(rows),
      columns_(columns),
      tiles_(ceil_div(rows, kTileRows)),
      panels_(ceil_div(columns, panel_columns_)),
      row_blocks_(std::min(ceil_div(rows, most_rows), tiles_)),
      threads_(threads_for(
          threads, static_cast<double>(batches * (rows + kRowsLostToWeights) * columns) * static_cast<double>(depth))) {
  const std::int64_t fewest = row_blocks_;
  std::int64_t best = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t across = 1; across <= std::min<std::int64_t>(threads_, panels_); ++across) {
    for (std::int64_t down = fewest; down < fewest + threads_ && down <= tiles_; ++down) {
      // The last thread has the most rows, as blocks end on whole tiles.
      const std::int64_t each = ceil_div(batches * down * across, threads_);
      const std::int64_t last_rows = rows - std::min(rows, tiles_ * (down - each % down) / down * kTileRows);
      const std::int64_t own_rows = each / down * rows + std::max(last_rows, ceil_div(each % down * rows, down));
      const std::int64_t cost = (own_rows + each * kRowsLostToWeights) *
                                (ceil_div(panels_, across) * panel_columns_ + kColumnsLostToRows) *
                                (depth + (across > 1 ? kDepthLostToReaders : 0));
      if (cost >= best) continue;
      best = cost;
      row_blocks_ = down;
      column_blocks_ = across;
    }
  }
}

Blocks::Block Blocks::operator[](std::int64_t index) const {
  // Rows vary fastest, so that a thread stays with the same weights.
  const std::int64_t down = index % row_blocks_;
  const std::int64_t across = index / row_blocks_ % column_blocks_;
  const auto row_at = [&](std::int64_t i) { return std::min(rows_, tiles_ * i / row_blocks_ * kTileRows); };
  const auto column_at = [&](std::int64_t i) {
    return std::min(columns_, panels_ * i / column_blocks_ * panel_columns_);
  };
  return {index / row_blocks_ / column_blocks_, row_at(down), row_at(down + 1) - row_at(down), column_at(across),
          column_at(across + 1) - column_at(across)};
}

}  // namespace smelt::backends::cpu
