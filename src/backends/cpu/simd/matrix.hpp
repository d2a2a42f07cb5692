#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/post_ops.hpp"
#include "backends/cpu/simd/rows.hpp"

namespace smelt::backends::cpu {

/// Where sums go: `out = activation((sum + bias) * scale + before) + after`.
struct Finish {
  Rows<float> out;
  Rows<const float> bias{};
  float scale = 1;
  Rows<const float> before{};
  Activation activation{};
  Rows<const float> after{};

  Finish from(std::int64_t row, std::int64_t column) const {
    return {out.from(row, column),    bias.from(0, column), scale,
            before.from(row, column), activation,           after.from(row, column)};
  }
  /// Only every `n`th row.
  Finish every(std::int64_t n) const {
    return {{out.data, out.step * n},       bias,       scale,
            {before.data, before.step * n}, activation, {after.data, after.step * n}};
  }
};

/// `left` times a matrix that is cut into panels of `panel_columns`, each of them row-major. The last panel is padded
/// to whole vectors.
struct PanelProduct {
  Rows<const float> left;
  const float* panels = nullptr;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  std::int64_t step = 0;  ///< If set, there is one panel, whose rows lie this far apart.
  /// If set, it stands for `left`, whose rows are then in `piece_count` equal pieces: where each lies, by piece and
  /// row.
  Rows<const float* const> pieces{};
  std::int64_t piece_count = 1;
  /// If set, the next product's left factor, which is dense and as large as this one's. It is fetched meanwhile.
  const float* next_left = nullptr;
  const float* next_panels = nullptr;  ///< Likewise, if they do not follow these.
  /// Whether the panels serve so many rows that fetching them matters less than writing the output in order.
  bool reuses_panels = false;

  const float* piece(std::int64_t number, std::int64_t row) const {
    return pieces.data != nullptr ? *pieces.at(number, row) : left.at(row, 0);
  }
};

/// The rows that `multiply` computes at once.
inline constexpr std::int64_t kTileRows = 6;

/// Winograd's F(4x4, 3x3) interpolates at 0, at infinity, and at plus and minus these, which round far better than
/// the usual 1 and 2.
inline constexpr float kWinogradNear = 0.625F;
inline constexpr float kWinogradFar = 1.5F;
inline constexpr std::int64_t kWinogradPoints = 36;

struct WinogradTile {
  std::array<const float*, kWinogradPoints> pixels;
  const float* importances;  ///< What each channel's square counts for in the energy.
  std::int64_t next;         ///< From a pixel to its like in the next tile, which is fetched meanwhile.
};

/// The matrix kernels for the instruction set of this processor.
struct MatrixKernels {
  std::int64_t lanes;
  std::int64_t panel_columns;
  void (*multiply)(const PanelProduct& product, const Finish& finish);
  /// The panel is the transpose of the second factor, and needs no padding.
  void (*multiply_transposed)(const PanelProduct& product, const Finish& finish);
  void (*finish)(Rows<const float> sums, std::int64_t rows, std::int64_t columns, const Finish& finish);
  /// From 6x6 pixels to one row for each point. Returns their energy. `channels` is a multiple of `lanes` from here on.
  float (*winograd_input)(const WinogradTile& tile, std::int64_t channels, Rows<float> points);
  /// From one row for each point to one for each of 4x4 pixels. Returns whether all of those are finite.
  bool (*winograd_output)(Rows<const float> points, std::int64_t channels, Rows<float> pixels);
  /// The sum of the squares of a pixel's channels, each times its importance unless that is null.
  float (*energy)(const float* pixel, const float* importances, std::int64_t channels);
};

const MatrixKernels& matrix_kernels();

}  // namespace smelt::backends::cpu
