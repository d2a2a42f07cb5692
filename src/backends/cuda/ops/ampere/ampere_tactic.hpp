#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backends/cuda/target.hpp"

namespace smelt::backends::cuda {

/// How a block of ampere_gemm.cuh divides its results among warps.
struct AmpereTile {
  int warps_down = 1;
  int warps_across = 1;
  int blocks_down = 1;  ///< Of 16 rows, for each warp.
  int runs_across = 1;  ///< Of 32 columns.

  int rows() const { return warps_down * blocks_down * 16; }
  int columns() const { return warps_across * runs_across * 32; }
  int area() const { return rows() * columns(); }
  int warps() const { return warps_down * warps_across; }
  /// The most blocks whose registers a multiprocessor holds.
  int resident() const {
    return std::max((blocks_down * runs_across > 4 ? 8 : blocks_down * runs_across > 2 ? 12 : 16) / warps(), 1);
  }
};

/// A product at one shape, in one of the Ampere family's tactics.
struct AmpereWork {
  AmpereTile tile;
  int stages = 2;
  int stage_bytes = 0;
  int resident = 1;  ///< Blocks on a multiprocessor, by registers and shared memory.
  int split_k = 1;   ///< Blocks that share a tile's depth.
  std::int64_t batches = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t steps = 1;  ///< The depth, in stages of `row_bytes`.
  int row_bytes = 128;
  int taps = 1;
  int shifts = 1;  ///< Taps that each stage serves; more than one only with a halo.
  int epilogue_cost = 0;
  int epilogue_bytes = 0;  ///< Stored and loaded for each result.
  int multiprocessors = 1;
  bool left_is_on_chip = false;
};

// In cycles, or as factors. bench/cost_model/ holds timings, and the program that fits these to them.
// clang-format off
#define SMELT_AMPERE_COSTS(X) \
  X(product, 2.47) /* of 16 x 8 x 32 bytes, for the whole multiprocessor */ \
  X(shared_rate, 101) /* bytes a cycle */ \
  X(multiprocessor_rate, 42.1) /* from the L2 cache */ \
  X(cache_rate, 2720) /* and for a whole H100 */ \
  X(short_row, 14.2) /* bytes more that each row's load costs */ \
  X(warp_step, 84.3) /* what a warp takes by itself for a step */ \
  X(warp_product, 10.4) /* and for each of its products */ \
  X(warp_read, 5.78) \
  X(warp_copy, 11.4) \
  X(window_copy, 0.73) /* times as long, with bounds to check */ \
  X(crowded_warps, 0.7) /* the share of a warp's time for which it holds up its scheduler's others */ \
  X(round_trip, 258) \
  X(launch, 4200) \
  X(tile, 689) \
  X(result, 7.57) /* for each of a thread's */ \
  X(epilogue_operation, 0.75) \
  X(epilogue_rate, 26.9) /* bytes a cycle */ \
  X(hidden, 0.72) /* of a block's start and end, where another block is beside it */ \
  X(split_k, 3290) \
  X(split_k_rate, 29.3) /* bytes a cycle, of partial sums */
// clang-format on

struct AmpereCosts {
#define SMELT_MEMBER(name, value) double name = value;
  SMELT_AMPERE_COSTS(SMELT_MEMBER)
#undef SMELT_MEMBER
};

/// It is only good for comparing tactics.
double predicted_cycles(const AmpereWork& work, const Target& target, const AmpereCosts& costs = {});
/// Likewise where a block makes all the tiles of its rows, for each link in turn.
double predicted_chain_cycles(std::span<const AmpereWork> links, const Target& target);

/// Calls `visit` with all the numbers that a prediction depends on, in the order in which timings list them.
template <class Work, class Visit>
auto with_features(Work& w, Visit visit) {
  return visit(w.tile.warps_down, w.tile.warps_across, w.tile.blocks_down, w.tile.runs_across, w.stages, w.stage_bytes,
               w.resident, w.split_k, w.batches, w.rows, w.columns, w.steps, w.row_bytes, w.taps, w.shifts,
               w.epilogue_cost, w.epilogue_bytes, w.multiprocessors);
}

}  // namespace smelt::backends::cuda
