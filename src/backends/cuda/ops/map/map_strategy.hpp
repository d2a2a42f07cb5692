#pragma once

#include <cstdint>
#include <vector>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// With so few tiles for each thread, a row stays in registers from one reduction to the next.
inline constexpr std::int64_t kMostUnrolledTiles = 6;
/// Shorter reductions stay with one thread, unless each term takes many instructions.
inline constexpr std::int64_t kShortReduction = 32;

/// Some of a Map's coordinates, cut into tiles that one thread unrolls.
struct Tiling {
  struct Axis {
    int id = 0;
    ir::Expr extent;
    std::int64_t tile = 1;  ///< Divides the extent.
    /// Consecutive positions take this many of its tiles before any other axis moves. Divides their count.
    std::int64_t neighbours = 1;
  };
  std::vector<Axis> axes;  ///< Outermost first.

  ir::Expr tile_count() const;
  std::int64_t tile_size() const;
  /// `base` with these coordinates set to each point of tile number `position`.
  std::vector<ir::Index> points(const ir::Index& base, const ir::Expr& position) const;
};

/// How threads share out a Map. A team takes one tile of rows. It shares out the reduced coordinates for each
/// reduction, and then the output's other coordinates. With no reduction every output element is a row.
struct MapStrategy {
  Tiling rows;
  Tiling reduced;
  Tiling rest;
  int team = 1;         ///< Threads; a power of two.
  int team_stride = 1;  ///< The distance between a team's threads. Above 1, neighbours take neighbouring rows.
  int threads = 0;      ///< In a block.
};

/// Such as "tile 2x8, team 32 by 1, 256 threads".
std::string to_string(const MapStrategy& strategy);
/// The strategy that is likely to be fastest, and then others that are worth timing.
std::vector<MapStrategy> map_strategies(const Lowering& lowering);

}  // namespace smelt::backends::cuda
