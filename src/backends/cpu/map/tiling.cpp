#include "backends/cpu/map/tiling.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <ranges>
#include <tuple>
#include <utility>

#include "backends/cpu/simd/simd.hpp"

namespace smelt::backends::cpu {
namespace {

// A dozen registers of this many lanes stay in the first-level cache.
constexpr std::int64_t kTileLanes = 512;
constexpr std::int64_t kLongestRow = 1024;
constexpr std::int64_t kLineElements = 16;
constexpr std::int64_t kLongestFoldedRow = 8192;
// Operations on single elements that repay waking the other threads.
constexpr double kParallelWork = 50'000;

// Rough nanoseconds for each element, and for each row.
constexpr double kContiguousCost = 0.15;
constexpr double kAlternateCost = 0.3;
constexpr double kStridedCost = 0.8;
constexpr double kDistantCost = 2;  // A cache line for each element, in a tile that is no transposition.
constexpr double kIndexCost = 0.3;
constexpr double kGatherCost = 1.2;
constexpr double kRowCost = 8;

class Chooser {
 public:
  explicit Chooser(const LoopSpace& space) : space_(space), masks_(ir::coord_masks(space.body, space.rank)) {
    for (int id = 0; id <= space.body.result(); ++id) {
      if (ir::is_reduction(space.body[id].op)) reductions_.push_back(masks_[id]);
    }
  }

  Tiling choose(int threads) const {
    Tiling tiling;
    choose_column_axes(tiling);
    tiling.order = loop_order();
    tiling.rows.axis = row_axis(tiling);
    tiling.threads = work() < kParallelWork ? 1 : threads;
    tiling.transposes = tile_transposition(tiling);
    if (!tiling.transposes) size_tiles(tiling);
    if (tiling.rows.count == 1) tiling.rows.axis = kNoAxis;
    if (!tiling.transposes) hoist_invariant_work(tiling);
    return tiling;
  }

 private:
  std::size_t reductions_along(int axis) const {
    return std::ranges::count_if(reductions_, [&](Axes mask) { return (mask & bit_of(axis)) != 0; });
  }

  double work() const {
    double total = 0;
    for (const Axes mask : masks_) total += static_cast<double>(space_.volume(mask));
    return total + static_cast<double>(space_.volume(space_.output_axes()));
  }

  bool transposes(const ir::Expr& address) const {
    for (int axis = 0; axis < space_.rank && reductions_.empty(); ++axis) {
      if (space_.extent(axis) > 1 && step_along(address, axis, masks_) == 1) return true;
    }
    return false;
  }

  double access_cost(const ir::Expr& address, int axis) const {
    const std::optional<std::int64_t> step = step_along(address, axis, masks_);
    double element = kGatherCost;
    if (step) element = std::abs(*step) <= 1 ? kContiguousCost : *step == 2 ? kAlternateCost : kStridedCost;
    if (step && std::abs(*step) >= kLineElements && !transposes(address)) element = kDistantCost;
    return element + kRowCost / static_cast<double>(space_.extent(axis));
  }

  double cost(int column_axis, int reduced_axis) const {
    double total = access_cost(space_.store, column_axis) * static_cast<double>(space_.volume(space_.output_axes()));
    for (int id = 0; id <= space_.body.result(); ++id) {
      const ir::Instruction& instruction = space_.body[id];
      if (instruction.index.empty()) continue;
      Axes visited = masks_[id];
      int axis = column_axis;
      if ((visited & ~space_.output_axes()) != 0) {
        for (const Axes mask : reductions_) visited |= mask;
        visited |= ~space_.output_axes();
        if (reductions_along(column_axis) == 0) axis = reduced_axis;
      }
      const auto points = static_cast<double>(space_.volume(visited));
      if (instruction.op == ir::Op::Load) {
        total += points * access_cost(instruction.index[0], axis);
      } else if (instruction.op == ir::Op::Index || !step_along(instruction.index[0], axis, masks_)) {
        // A linear bound holds on an interval, and costs nothing for each element.
        total += (masks_[id] & bit_of(axis)) != 0 ? points * kIndexCost : 0;
      }
    }
    return total;
  }

  std::vector<int> candidates(int first, int last) const {
    std::vector<int> axes;
    for (int axis = last - 1; axis >= first; --axis) {
      if (space_.extent(axis) > 1) axes.push_back(axis);
    }
    axes.push_back(kNoAxis);
    return axes;
  }

  void choose_column_axes(Tiling& tiling) const {
    const std::vector<int> reduced_axes = candidates(space_.rank, space_.axis_count());
    double best = std::numeric_limits<double>::infinity();
    for (const int column_axis : candidates(0, space_.rank)) {
      for (const int reduced_axis : reduced_axes) {
        const double estimate = cost(column_axis, reduced_axis);
        if (estimate >= best) continue;
        best = estimate;
        tiling.columns.axis = column_axis;
        tiling.reduced_columns.axis = reduced_axis;
      }
    }
    const std::size_t along_columns = reductions_along(tiling.columns.axis);
    if (along_columns == reductions_.size()) tiling.reduced_columns.axis = kNoAxis;
    const std::int64_t length = space_.extent(tiling.reduced_columns.axis);
    tiling.folds_columns = along_columns == 0 && length > 1 && length <= kLongestFoldedRow &&
                           length == space_.extent(tiling.columns.axis) &&
                           length == space_.volume(~space_.output_axes());
  }

  // Axes that reductions depend on go outside, so that each is computed once; otherwise the output is written in order.
  std::vector<int> loop_order() const {
    std::vector<int> order = candidates(0, space_.rank);
    order.pop_back();
    std::ranges::sort(order, std::greater(), [&](int axis) {
      return std::pair(reductions_along(axis), std::abs(step_along(space_.store, axis).value_or(0)));
    });
    return order;
  }

  // An axis that much of the work does not depend on goes inside, as the channels of a resize or a sampling do.
  void hoist_invariant_work(Tiling& tiling) const {
    constexpr int kLeastSavedSteps = 8;
    constexpr std::int64_t kFewestTurns = 3;
    const auto loops = [&](int axis) {
      const Lanes& tiled = axis == tiling.columns.axis ? tiling.columns : tiling.rows;
      return space_.extent(axis) > (axis == tiled.axis ? tiled.count : 1);
    };
    Axes inner = 0;
    int best = kNoAxis;
    int most = kLeastSavedSteps - 1;
    for (const int axis : tiling.order | std::views::reverse | std::views::filter(loops)) {
      int saved = 0;
      for (int id = 0; id <= space_.body.result(); ++id) {
        const Axes mask = masks_[id];
        if ((mask & (bit_of(axis) | ~space_.output_axes())) != 0 || (mask & inner) == 0) continue;
        saved += steps_of(space_.body[id]);
      }
      // Inside an axis that a reduction ignores, that would be computed again for every tile.
      if (reductions_along(axis) < reductions_.size()) break;
      inner |= bit_of(axis);
      const bool may_move =
          axis != tiling.columns.axis && axis != tiling.rows.axis && space_.extent(axis) >= kFewestTurns;
      if (may_move && saved > most) std::tie(best, most) = std::pair(axis, saved);
    }
    if (best == kNoAxis) return;
    std::erase(tiling.order, best);
    tiling.order.push_back(best);
  }

  static int steps_of(const ir::Instruction& instruction) {
    if (instruction.op != ir::Op::Index)
      return instruction.op == ir::Op::NonNegative && !instruction.index[0].has_refs() ? 0 : 1;
    int steps = 1;
    for (const ir::Term& term : instruction.index[0].terms())
      steps += linear_axis(term) == kNoAxis ? 2 * static_cast<int>(term.factors.size()) : 0;
    return steps;
  }

  // With few registers, the cache has room for longer ones, over which a turn of the interpreter is spread.
  std::int64_t tile_lanes(const Tiling& tiling) const {
    const Axes columns = bit_of(tiling.columns.axis) | bit_of(tiling.reduced_columns.axis);
    const auto wide = std::ranges::count_if(masks_, [&](Axes mask) { return (mask & columns) != 0; });
    return kTileLanes * (wide <= 2 ? 4 : wide <= 8 ? 2 : 1);
  }

  // The innermost axis that fills a fair part of a tile, else the longest.
  int row_axis(const Tiling& tiling) const {
    const std::int64_t width = std::max(space_.extent(tiling.columns.axis), space_.extent(tiling.reduced_columns.axis));
    const std::int64_t enough = std::max<std::int64_t>(kTileLanes / 2 / width, 2);
    int best = kNoAxis;
    for (const int axis : tiling.order) {
      if (axis == tiling.columns.axis || reductions_along(axis) < reductions_.size()) continue;
      if (space_.extent(axis) >= std::min(enough, space_.extent(best))) best = axis;
    }
    return best;
  }

  std::int64_t row_length(int axis, std::int64_t lanes, std::int64_t least_tiles) const {
    const std::int64_t extent = space_.extent(axis);
    const std::int64_t tiles = std::max(least_tiles, extent <= kLongestRow ? 1 : ceil_div(extent, lanes));
    return std::min(extent, round_up(ceil_div(extent, tiles), kVectorLanes));
  }

  // The axis along which an access is dense, if each of its columns lies in another cache line, or if three planes
  // become pixels.
  int dense_cross_axis(const ir::Expr& address, const Tiling& tiling) const {
    const std::int64_t step = step_along(address, tiling.columns.axis, masks_).value_or(0);
    const auto found =
        std::ranges::find_if(tiling.order, [&](int axis) { return step_along(address, axis, masks_) == 1; });
    if (found == tiling.order.end()) return kNoAxis;
    const bool joins_colours = &address == &space_.store && step == 3 && space_.extent(*found) == 3;
    return joins_colours || std::abs(step) >= kLineElements ? *found : kNoAxis;
  }

  // A transposition takes squarish tiles, so that it uses whole cache lines on both sides.
  bool tile_transposition(Tiling& tiling) const {
    int cross = dense_cross_axis(space_.store, tiling);
    for (const ir::Instruction& load : space_.body.instructions) {
      if (cross == kNoAxis && load.op == ir::Op::Load) cross = dense_cross_axis(load.index[0], tiling);
    }
    if (cross == kNoAxis || !reductions_.empty()) return false;
    tiling.rows = {cross, std::min(space_.extent(cross), kLineElements)};
    tiling.columns.count =
        std::min(space_.extent(tiling.columns.axis), round_up(2 * kTileLanes / tiling.rows.count, kVectorLanes));
    std::erase(tiling.order, cross);
    tiling.order.push_back(cross);
    return true;
  }

  void size_tiles(Tiling& tiling) const {
    const std::int64_t height = space_.extent(tiling.rows.axis);
    const std::int64_t width = space_.extent(tiling.columns.axis);
    const std::int64_t others = space_.volume(space_.output_axes()) / height / width;
    const std::int64_t least_tiles = ceil_div(tiling.threads, others);
    const std::int64_t lanes = tile_lanes(tiling);
    tiling.columns.count =
        tiling.folds_columns ? width : row_length(tiling.columns.axis, lanes, height > 1 ? 1 : least_tiles);
    tiling.reduced_columns.count = row_length(tiling.reduced_columns.axis, lanes, 1);
    if (tiling.columns.count < width || tiling.reduced_columns.count < space_.extent(tiling.reduced_columns.axis)) {
      return;
    }
    const std::int64_t fitting = lanes / std::max(width, tiling.reduced_columns.count);
    tiling.rows.count = std::clamp<std::int64_t>(fitting, 1, ceil_div(height, least_tiles));
    // Only whole vectors are read and written in place.
    const std::int64_t grain = kVectorLanes / std::gcd(width, kVectorLanes);
    if (tiling.rows.count > grain && tiling.rows.count < height) tiling.rows.count -= tiling.rows.count % grain;
  }

  const LoopSpace& space_;
  std::vector<Axes> masks_;
  std::vector<Axes> reductions_;
};

}  // namespace

Tiling choose_tiling(const LoopSpace& space, int threads) { return Chooser(space).choose(threads); }

}  // namespace smelt::backends::cpu
