#include "backends/cuda/ops/gemm/gemm_cost.hpp"

#include <algorithm>
#include <cmath>

namespace smelt::backends::cuda {
namespace {

double real(std::int64_t count) { return static_cast<double>(count); }

double result_bytes_of_row(const GemmWork& work) {
  return real(work.columns) * (work.staged_bytes > 0 ? work.staged_bytes : 4) *
         ((work.has_residual ? 1 : 0) + (work.stores_result ? 1 : 0));
}

// The least that must pass through the cache.
double traffic_bytes(const GemmWork& work) {
  double result = result_bytes_of_row(work);
  for (const GemmWork& follower : work.followers) result += result_bytes_of_row(follower);
  return real(work.batches) * real(work.rows) * (real(work.steps) * work.row_bytes / work.reuse + result);
}

double step_cycles(const GemmTactic& tactic, const GemmWork& work, const Target& target, const GemmCosts& c,
                   double rounds, double busy) {
  const double slabs = tactic.rows() / 64.0;
  const double columns = tactic.columns;
  const double blocks = std::min<double>(tactic.blocks_per_multiprocessor, rounds);
  const double product = std::max(columns / 2, c.narrow_product + columns / 4) *
                         (tactic.groups * blocks == 1 ? c.lone_product : c.shared_product);
  const double multiply = slabs * work.taps * work.row_bytes / 32 * product;

  const bool loads_windows = work.reuse > 1;
  const double right_rows = tactic.keeps_right ? 0 : (tactic.multicast ? c.multicast_share : 1) * columns;
  const double row = std::max(work.row_bytes / std::min(c.multiprocessor_rate, c.cache_rate / busy), c.least_row);
  const double load = (slabs * work.slab_rows * (loads_windows ? c.im2col_row : 1) + right_rows) * row;

  const bool laps = std::ceil(real(work.steps) / tactic.split_k) * rounds > tactic.stages;
  const double round_trip = c.round_trip + c.memory_trip * std::min(traffic_bytes(work) / target.l2_bytes, 1.0);
  const double latency = laps ? round_trip / ((tactic.stages - 1) * blocks) : 0;
  const double multicast = !tactic.multicast ? 0 : loads_windows ? c.multicast_im2col_step : c.multicast_step;
  return overlapped({multiply, load, latency, work.unpacking * columns}) + c.step + multicast;
}

// For a warpgroup that has the multiprocessor to itself.
double epilogue_cycles(const GemmTactic& tactic, const GemmWork& work, const GemmCosts& c) {
  const double each_result =
      c.result + c.epilogue_operation * work.epilogue_cost + (work.staged_bytes > 0 ? 0 : c.unstaged_result);
  double cycles = tactic.rows() * tactic.columns / 128.0 * each_result;
  cycles += c.chunk * tactic.stores(work);
  for (const GemmWork& follower : work.followers) {
    const GemmTactic own = tactic.for_follower(follower);
    const double products = own.rows() / 64.0 * real(follower.steps) * follower.row_bytes / 32;
    cycles += c.tile + products * own.columns / 2 + epilogue_cycles(own, follower, c);
  }
  if (work.attention.tokens > 0) {
    constexpr double kCyclesOfScore = 0.13;
    cycles += 3 * c.tile + tactic.rows() * work.attention.tokens * kCyclesOfScore;
  }
  return cycles;
}

// What a kernel pays once.
double fixed_cycles(const GemmTactic& tactic, const GemmWork& work, const Target& target, const GemmCosts& c) {
  const double crowding = (tactic.shared_bytes(work) > target.shared_bytes / 2 ? c.crowding : 0) +
                          (tactic.moves_registers() ? c.moving_registers : 0);
  const double cluster = tactic.split_k > 1
                             ? c.split_k + c.split_k_column * tactic.columns * tactic.split_k * tactic.groups
                         : tactic.multicast ? c.multicast
                                            : 0;
  const double resident =
      tactic.keeps_right ? real(work.steps) * work.taps * tactic.columns * work.row_bytes / c.resident_rate : 0;
  return c.launch + crowding + cluster + resident;
}

}  // namespace

double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

double memory_cycles(const Target& target, double bytes) {
  return std::min(bytes / target.l2_bytes, 1.0) * bytes / target.memory_bytes_per_cycle;
}

double cycles_taken_from_next(const GemmTactic& tactic, const GemmWork& work, const Target& target) {
  // From whole runs of networks at small batches. Their times change little between 2000 and 5000 cycles.
  constexpr double kFreeShare = 0.35;
  constexpr double kCyclesOfWholeChip = 3000;
  return kCyclesOfWholeChip *
         (std::clamp(real(tactic.jobs(work)) / target.multiprocessors, kFreeShare, 1.0) - kFreeShare);
}

double predicted_cycles(const GemmTactic& tactic, const GemmWork& work, const Target& target, const GemmCosts& c) {
  const double jobs = real(std::max<std::int64_t>(tactic.jobs(work), 1));
  const double slots = real(tactic.most_blocks(work, target)) / tactic.blocks_per_multiprocessor;
  // Large clusters leave some multiprocessors over.
  const double rounds = std::ceil(jobs / (tactic.split_k > 2 ? std::floor(slots * 7 / 8) + 1 : slots));
  const double loop = c.tile + std::ceil(real(work.steps) / tactic.split_k) *
                                   step_cycles(tactic, work, target, c, rounds, std::min(jobs, slots));

  const double alone = epilogue_cycles(tactic, work, c);
  const double contended = c.contention * alone;
  const double finish = c.finish + (tactic.groups == 2 && !tactic.ping_pong ? contended : alone);
  const bool has_residual = work.has_residual || std::ranges::any_of(work.followers, &GemmWork::has_residual);
  const double tile = loop + (has_residual ? std::max(0.0, c.residual_trip - loop) : 0) + finish;
  const double streams = std::min<double>((tactic.ping_pong ? 2 : 1) * tactic.blocks_per_multiprocessor, rounds);
  const double each_round = streams > 1 ? overlapped({loop, contended, tile / streams}) : tile;

  const double memory = memory_cycles(target, traffic_bytes(work));
  const double running = overlapped({(rounds - 1) * each_round + loop + finish, memory});
  // Under a sustained load, the energy that multicast saves outweighs its later start.
  constexpr double kShareWithMulticast = 0.93;
  const bool saves_energy = tactic.multicast && work.is_bound_by_power(target);
  return fixed_cycles(tactic, work, target, c) + (saves_energy ? kShareWithMulticast * running - c.multicast : running);
}

}  // namespace smelt::backends::cuda
