#include "backends/cuda/codegen/gemm_cost.hpp"

#include <algorithm>

namespace smelt::backends::cuda {
namespace {
constexpr int kSharedBytes = 228 * 1024;
std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
}  // namespace
double predicted_cycles(const GemmTactic& tactic, const GemmWork& work, const Target& target) {
  const auto real = [](std::int64_t n) { return static_cast<double>(n); };
  const std::int64_t jobs = std::max<std::int64_t>(tactic.jobs(work), 1);
  const std::int64_t slots = tactic.most_blocks(work, target) / tactic.blocks_per_multiprocessor;
  const double rounds = real(ceil_div(jobs, tactic.split > 2 ? slots * 7 / 8 + 1 : slots));
  const double busy = real(std::min(jobs, slots));
  const double rows = tactic.rows();
  const double columns = tactic.columns;

  const double multiply = rows / 64 * work.taps * work.row_bytes / 32 * std::max(columns / 2, 16 + columns / 4);
  const double loaded_rows = rows / 64 * work.slab_rows + (tactic.keeps_right ? 0
                                                           : tactic.twinned   ? 0.7 * columns
                                                                              : columns);
  const double load = loaded_rows * std::max(work.row_bytes / std::min(64.0, 5000 / busy), 2.5);
  const double latency = 1000.0 / (tactic.stages * tactic.blocks_per_multiprocessor);
  const double loop = real(ceil_div(work.steps, tactic.split)) * (std::max({multiply, load, latency}) + 20);
  const double finish = 300 + rows * columns / 128 * (4 + work.epilogue_cost + (work.staged ? 0 : 8));

  const int streams = (tactic.alternate ? 2 : 1) * tactic.blocks_per_multiprocessor;
  const double wait = work.has_residual ? std::max(0.0, 1200 - loop) : 0;
  const double each = std::max({loop, finish - 300, (loop + wait + finish) / streams});
  const double join = tactic.split > 1 ? 700 + 3.0 * columns * tactic.split : tactic.twinned ? 400 : 0;
  // A block that leaves no room beside it keeps the next kernel from starting early.
  const double start = tactic.shared_bytes(work) > kSharedBytes / 2 || tactic.moves_registers() ? 1200 : 0;
  return start + (rounds - 1) * each + loop + join + finish;
}

}  // namespace smelt::backends::cuda
