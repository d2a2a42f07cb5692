#pragma once

#include <fmt/ranges.h>

#include <initializer_list>

#include "backends/cuda/ops/gemm/gemm_tactic.hpp"

namespace smelt::backends::cuda {

// In cycles, or as factors. bench/cost_model/ holds timings, and the program that fits these to them.
// clang-format off
#define SMELT_GEMM_COSTS(X) \
  X(cache_rate, 7500) /* bytes a cycle from the L2 cache, for the whole chip */ \
  X(multiprocessor_rate, 79) /* and for one multiprocessor */ \
  X(narrow_product, 22.5) /* what a narrow product waits for shared memory */ \
  X(lone_product, 1.03) /* a lone warpgroup leaves gaps between its products */ \
  X(shared_product, 0.98) \
  X(multicast_share, 0.75) /* of the right factor that a block still pays for */ \
  X(least_row, 1.66) /* for the TMA to load one row */ \
  X(im2col_row, 1.31) /* times as long */ \
  X(round_trip, 990) /* of a load that hits the L2 cache */ \
  X(memory_trip, 138) /* more if it misses */ \
  X(step, 39) \
  X(multicast_step, 17) \
  X(multicast_im2col_step, 69) \
  X(launch, 1870) \
  X(crowding, 905) /* a block that leaves no room beside it keeps the next kernel from starting early */ \
  X(moving_registers, 335) \
  X(split_k, 408) \
  X(split_k_column, 1.73) \
  X(multicast, 1090) \
  X(resident_rate, 690) /* bytes a cycle */ \
  X(tile, 220) \
  X(result, 10.5) /* for each of a thread's */ \
  X(chunk, 60) /* for each that leaves through the TMA */ \
  X(epilogue_operation, 0.145) \
  X(unstaged_result, 9.9) \
  X(contention, 1.16) /* between two warpgroups */ \
  X(finish, 400) \
  X(residual_trip, 1310)
// clang-format on

struct GemmCosts {
#define SMELT_MEMBER(name, value) double name = value;
  SMELT_GEMM_COSTS(SMELT_MEMBER)
#undef SMELT_MEMBER
};

/// Stages that overlap take a little longer than the slowest, the more so the closer they are.
double overlapped(std::initializer_list<double> times);

/// For a kernel's bytes to pass through memory, as far as the L2 cache does not keep them.
double memory_cycles(const Target& target, double bytes);

/// The time of a product on Hopper's tensor cores. It is only good for comparing tactics.
double predicted_cycles(const GemmTactic& tactic, const GemmWork& work, const Target& target,
                        const GemmCosts& costs = {});
/// The next kernel starts early on the multiprocessors that this one leaves free, which a kernel's own time does not
/// show.
double cycles_taken_from_next(const GemmTactic& tactic, const GemmWork& work, const Target& target);

inline constexpr auto kListFeatures = [](auto... numbers) {
  return fmt::format("{}", fmt::join({std::int64_t{numbers}...}, " "));
};

/// Calls `visit` with all the numbers that a prediction depends on, in the order in which timings list them.
template <class Work, class Choice, class Visit>
auto with_features(Work& w, Choice& t, Visit visit) {
  return visit(w.batches, w.rows, w.columns, w.steps, w.row_bytes, w.taps, w.slab_rows, w.reuse, w.epilogue_cost,
               w.staged_bytes, w.has_residual, t.groups, t.ping_pong, t.slabs, t.columns, t.split_k, t.stages,
               t.keeps_right, t.blocks_per_multiprocessor, t.multicast);
}

}  // namespace smelt::backends::cuda
