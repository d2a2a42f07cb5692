#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/simd/rows.hpp"

namespace smelt::backends::cpu {

/// Neighbouring terms of a sum in the first factor: four bytes, or two that are widened to 16 bits.
using Lane = std::int32_t;

/// Some columns of the second factor. Each row has as many signed bytes for a column as a lane has terms.
struct BytePanel {
  const std::int32_t* starts;  ///< What each column's sum starts at.
  const std::int8_t* rows;
  std::int64_t depth;
  /// Further rows follow, each of which meets the lane that is named here.
  const std::int32_t* spill_lanes;
  std::int64_t spills;
};

inline constexpr std::int64_t kStreamedPanels = 4;
/// Planes are read and written up to the next multiple of this many pixels.
inline constexpr std::int64_t kPlaneGrain = 64;
inline constexpr std::int64_t kPlaneColumns = 4;

/// The channels that share a lane, as planes of bytes.
struct BytePlanes {
  std::array<const std::uint8_t*, 4> channels{};  ///< The first `terms` count.
  std::int64_t terms;                             ///< Of a lane, or 1 if only its first term matters.
  bool widens_signs;                              ///< For lanes of two.
  Lane flipped;                                   ///< The bits to invert in each lane.
  std::int64_t step;                              ///< From pixel to pixel: 1 or 2.
  std::int64_t start = 0;
};

/// The first factor, with vectors along the pixels.
struct Planes {
  const Lane* lanes;
  const std::int64_t* offsets;  ///< Of the first pixel, for each row of a panel.
  std::int64_t pixels;
  Lane* spare;  ///< As many as `spare_lanes_for` the panel's depth.
};
/// A row may spill twice.
constexpr std::int64_t spare_lanes_for(std::int64_t depth) { return 3 * depth * kPlaneColumns; }

/// Products of 8-bit matrices by one of this processor's instructions.
struct ByteKernel {
  const char* name;
  std::int64_t terms;
  /// Of the first factor, if it has four terms in a lane.
  bool is_signed;
  /// If set, it adds the products of this many rows' pairs in 16 bits. So it is exact only if the positive ones among
  /// those weights add up to at most 128, and likewise the negative ones. Spilled rows are taken one by one.
  std::int64_t joined_rows;
  /// It reads and writes up to the next multiple of this many rows and lanes.
  std::int64_t grain;
  /// Writes whole rows of the panel's width.
  void (*multiply)(Rows<std::int32_t> sums, Rows<const Lane> left, const BytePanel& panel, std::int64_t rows);
  /// One row by neighbouring panels, which a core reads from memory faster together than one by one.
  void (*multiply_row)(std::int32_t* sums, const Lane* left, const std::array<BytePanel, kStreamedPanels>& panels);
  /// Writes a row of `sums` for each of `columns` from the panel's `first` on, up to a multiple of `kPlaneColumns`.
  void (*multiply_planes)(Rows<std::int32_t> sums, const Planes& planes, const BytePanel& panel, std::int64_t first,
                          std::int64_t columns);
};

/// Likewise for lanes and panels that hold pairs of BF16, whose sums are the bits of floats.
struct BfloatKernel {
  const char* name;
  std::int64_t grain;
  void (*multiply)(Rows<std::int32_t> sums, Rows<const Lane> left, const BytePanel& panel, std::int64_t rows);
};

struct ByteKernels {
  std::int64_t panel_columns;
  std::vector<ByteKernel> choices;  ///< The fastest first. The last takes any bytes.
  /// Widens `count` bytes into lanes of two. An odd count is padded with 0.
  void (*widen)(Lane* to, const void* from, std::int64_t count, bool is_signed);
  /// Makes a lane of each pixel's bytes.
  void (*join_planes)(Lane* to, const BytePlanes& planes, std::int64_t pixels);
  /// A depthwise convolution. A row of `windows` points to the channels of each tap, for which `weights` has a row of
  /// pairs that end in 0. All rows are as long as their steps, and there is a vector of channels or more.
  void (*multiply_windows)(Rows<std::int32_t> sums, Rows<const void*> windows, Rows<const Lane> weights,
                           std::int64_t pixels, bool is_signed);
  /// Turns signed bytes into unsigned ones, or back, by adding 128.
  void (*flip)(Lane* lanes, std::int64_t count);
  std::optional<BfloatKernel> bfloats;  ///< If the processor has such instructions.
};

const ByteKernels& byte_kernels();

}  // namespace smelt::backends::cpu
