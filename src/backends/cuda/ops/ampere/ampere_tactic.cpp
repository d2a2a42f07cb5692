#include "backends/cuda/ops/ampere/ampere_tactic.hpp"

#include <cmath>

#include "backends/cuda/ops/gemm/gemm_cost.hpp"

namespace smelt::backends::cuda {
namespace {

double real(std::int64_t count) { return static_cast<double>(count); }
double tiles_in(std::int64_t size, int tile) { return std::ceil(real(size) / tile); }

// For `together` blocks on one of `busy` multiprocessors to make a tile each.
double round_cycles(const AmpereWork& work, const AmpereCosts& c, double together, double busy) {
  const AmpereTile& tile = work.tile;
  const double slices = work.shifts * work.row_bytes / 32.0;
  const double products = tile.blocks_down * tile.runs_across * 4 * slices;
  const double reads = (tile.blocks_down + 2 * tile.runs_across) * slices;
  const double copies = work.stage_bytes / 512.0 / tile.warps() * (work.taps > 1 ? c.window_copy : 1);
  const double warps = together * tile.warps();
  const double crowding = 1 + c.crowded_warps * (std::ceil(warps / 4) - 1);
  const double rate = std::min(c.multiprocessor_rate, c.cache_rate / busy);
  const double step = overlapped(
      {std::max(warps, 4.0) * products * c.product, (warps * reads * 512 + together * work.stage_bytes) / c.shared_rate,
       together * work.stage_bytes * (1 + c.short_row / work.row_bytes) / rate,
       c.warp_step + crowding * (products * c.warp_product + reads * c.warp_read + copies * c.warp_copy),
       work.steps > work.stages ? c.round_trip / (work.stages - 1) : 0});
  const double loop = std::ceil(real(work.steps) / work.split_k) * step;

  const double finishers = std::max(together / work.split_k, 1.0);
  const double results = tile.area() / 128.0 * std::max(finishers, 4.0 / tile.warps());
  const double finish = overlapped({results * (c.result + c.epilogue_operation * work.epilogue_cost),
                                    finishers * tile.area() * work.epilogue_bytes / c.epilogue_rate});
  const double join = work.split_k > 1 ? c.split_k + (together + work.split_k) * 4 * tile.area() / c.split_k_rate : 0;
  const double hidden = std::min(c.hidden, 1.0) * (1 - 1 / together) * std::min(loop, c.tile + finish);
  return loop + c.tile + finish + join - hidden;
}

// Weights that the L2 cache does not keep are read again for each wave of blocks.
double memory_cycles(const AmpereWork& work, const Target& target) {
  const double depth = real(work.steps) * work.shifts * work.row_bytes;
  const double right = depth * real(work.columns);
  const double rows_of_wave =
      std::max(work.multiprocessors * work.resident / tiles_in(work.columns, work.tile.columns()), 1.0) *
      work.tile.rows();
  const double readings = 2 * right > target.l2_bytes ? std::ceil(real(work.rows) / rows_of_wave) : 1;
  const double bytes =
      real(work.batches) * (right * readings + real(work.rows) * ((work.left_is_on_chip ? 0 : depth / work.taps) +
                                                                  real(work.columns) * work.epilogue_bytes));
  return cuda::memory_cycles(target, bytes);
}

// For the multiprocessor that has the most blocks, given `round(together, busy)`.
double all_rounds(double blocks, int multiprocessors, int resident, auto round) {
  const double busy = std::min<double>(blocks, multiprocessors);
  const double each = std::ceil(blocks / multiprocessors);
  const double rest = std::fmod(each, resident);
  return std::floor(each / resident) * round(resident, busy) + (rest > 0 ? round(rest, busy) : 0);
}

}  // namespace

double predicted_cycles(const AmpereWork& work, const Target& target, const AmpereCosts& c) {
  const double blocks = real(work.batches) * tiles_in(work.rows, work.tile.rows()) *
                        tiles_in(work.columns, work.tile.columns()) * work.split_k;
  const double rounds = all_rounds(blocks, work.multiprocessors, work.resident,
                                   [&](double together, double busy) { return round_cycles(work, c, together, busy); });
  return c.launch + overlapped({rounds, memory_cycles(work, target)});
}

double predicted_chain_cycles(std::span<const AmpereWork> links, const Target& target) {
  const AmpereCosts c;
  const int resident = std::ranges::min(links, {}, &AmpereWork::resident).resident;
  double rounds = 0;
  double memory = 0;
  for (const AmpereWork& link : links) {
    rounds += tiles_in(link.columns, link.tile.columns()) *
              all_rounds(tiles_in(link.rows, link.tile.rows()), link.multiprocessors, resident,
                         [&](double together, double busy) { return round_cycles(link, c, together, busy); });
    memory += memory_cycles(link, target);
  }
  // A kernel that starts early has its weights at hand, which is worth as much as the launch that a link saves.
  return c.launch * (target.has(kDependentLaunch) ? real(std::ssize(links)) : 1) + overlapped({rounds, memory});
}

}  // namespace smelt::backends::cuda
