#include "backends/cuda/ops/map/map_strategy.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/fail.hpp"
#include "passes/analysis/estimate.hpp"
#include "passes/analysis/indices.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kBlock = 256;
constexpr int kLargestBlock = 1024;
// Instructions that one thread may unroll, which bounds registers and compile time.
constexpr std::int64_t kUnrollBudget = 4096;
constexpr std::int64_t kMostUnrolledPoints = 320;
// Terms of more instructions are shared out, however few they are.
constexpr std::int64_t kLongTerm = 96;

std::int64_t largest_dividing(const Expr& extent, std::initializer_list<std::int64_t> sizes, std::int64_t most) {
  for (const std::int64_t size : sizes) {
    if (size <= most && ir::is_multiple(extent, size)) return size;
  }
  return 1;
}

int power_of_two_within(std::int64_t count, int most) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most))));
}

class Chooser {
 public:
  explicit Chooser(const Lowering& lowering)
      : lowering_(lowering),
        map_(std::get<ir::Map>(lowering.node.primitive)),
        shape_(lowering.graph().shape(lowering.result())),
        rank_(static_cast<int>(shape_.size())),
        masks_(ir::coord_masks(map_.body, rank_)),
        busy_threads_(std::int64_t{512} * lowering.compilation.target.multiprocessors) {}

  std::vector<MapStrategy> run() && {
    sort_axes();
    if (!reduces_) {
      tile_rows();
    } else if (reads_along_reduction()) {
      share_along_reduction();
    } else {
      tile_rows();
      share_across_rows();
    }
    std::vector<MapStrategy> strategies{with_threads(s_)};
    if (s_.team > 1) vary_teams(strategies);
    if (s_.team == 1) vary_tiles(strategies);
    for (const int threads : {64, 128, 256, 512}) {
      if (threads < s_.team * s_.team_stride || threads == strategies.front().threads) continue;
      strategies.emplace_back(s_).threads = threads;
    }
    return strategies;
  }

 private:
  std::int64_t likely(const Expr& expr) const { return std::max<std::int64_t>(lowering_.likely(expr), 1); }
  double stride(const Tiling::Axis& axis) const {
    return passes::likely_stride(lowering_.graph(), main_address_, axis.id, axis.extent);
  }
  std::int64_t point_budget() const {
    return std::clamp<std::int64_t>(kUnrollBudget / (std::ssize(map_.body.instructions) + 2), 1, kMostUnrolledPoints);
  }

  MapStrategy with_threads(MapStrategy strategy) const {
    const std::int64_t total = likely(strategy.rows.tile_count()) * strategy.team;
    const int spread = power_of_two_within(total / lowering_.compilation.target.multiprocessors, kBlock);
    strategy.threads = std::max({strategy.team * strategy.team_stride, spread, 64});
    return strategy;
  }

  void vary_teams(std::vector<MapStrategy>& strategies) const {
    for (const int stride : {s_.team_stride, 2 * s_.team_stride, 4 * s_.team_stride}) {
      for (const int team : {s_.team, s_.team / 2, 2 * s_.team, s_.team / 4, 4 * s_.team, s_.team / 8}) {
        if (team < 2 || team * stride > kLargestBlock || stride > 32) continue;
        if (stride == s_.team_stride ? team == s_.team : s_.team_stride == 1) continue;
        MapStrategy other = s_;
        other.team = team;
        other.team_stride = stride;
        strategies.push_back(with_threads(other));
      }
    }
  }

  void vary_tiles(std::vector<MapStrategy>& strategies) const {
    const auto count = std::ssize(s_.rows.axes);
    for (auto position = std::max<std::ptrdiff_t>(count - 3, 0); position < count; ++position) {
      for (const std::int64_t tile : {1, 2, 4}) {
        MapStrategy other = s_;
        Tiling::Axis& axis = other.rows.axes[static_cast<std::size_t>(position)];
        if (tile == axis.tile || !ir::is_multiple(axis.extent, tile * axis.neighbours)) continue;
        axis.tile = tile;
        const std::int64_t points = other.rows.tile_size() * std::max(s_.reduced.tile_size(), s_.rest.tile_size());
        if (points <= point_budget()) strategies.push_back(with_threads(other));
      }
    }
  }

  // The largest load, among those inside a reduction if there is one.
  void find_main_load() {
    double largest = -1;
    narrowest_ = size_of(lowering_.graph().dtype(lowering_.result()));
    for (int id = 0; id <= map_.body.result(); ++id) {
      const ir::Instruction& load = map_.body[id];
      if (load.op != ir::Op::Load || (reduces_ && masks_[static_cast<std::size_t>(id)] >> rank_ == 0)) continue;
      const ir::ValueId source = lowering_.input(load.operand);
      const double size = lowering_.graph().constant(source)
                              ? 0
                              : passes::likely_count(lowering_.graph(), lowering_.graph().shape(source));
      if (size <= largest) continue;
      largest = size;
      main_address_ = lowering_.schedule.layout(source).address(load.index);
      main_element_ = size_of(lowering_.graph().dtype(source));
    }
    narrowest_ = std::min(narrowest_, main_element_);
  }

  void sort_axes() {
    const std::uint64_t row_mask = passes::row_mask(map_.body, rank_);
    reduces_ = std::ranges::any_of(map_.body.instructions, ir::is_reduction, &ir::Instruction::op);
    find_main_load();
    for (const int axis : schedule::order_of(lowering_.schedule.layout(lowering_.result()), shape_)) {
      const Expr& extent = shape_[static_cast<std::size_t>(axis)];
      if (extent == 1) continue;
      (!reduces_ || (row_mask >> axis & 1U) != 0 ? s_.rows : s_.rest).axes.push_back({axis, extent});
    }
    for (int axis = 0; reduces_ && axis < std::ssize(map_.reduced); ++axis) {
      const Expr& extent = map_.reduced[static_cast<std::size_t>(axis)];
      if (extent != 1) s_.reduced.axes.push_back({rank_ + axis, extent});
    }
    std::ranges::stable_sort(s_.reduced.axes, std::greater{}, [&](const Tiling::Axis& axis) { return stride(axis); });
  }

  void vectorise(Tiling& tiling, std::int64_t most) const {
    if (tiling.axes.empty()) return;
    Tiling::Axis& axis = tiling.axes.back();
    const bool only_bytes = main_element_ == 1 && size_of(lowering_.result_dtype()) == 1;
    const auto widest = static_cast<std::int64_t>(only_bytes ? 16 : 16 / std::max<std::size_t>(narrowest_, 2));
    axis.tile = largest_dividing(axis.extent, {16, 8, 4, 2}, std::min(most, widest));
  }

  bool reads_along_reduction() const {
    return !s_.reduced.axes.empty() && stride(s_.reduced.axes.back()) == 1 &&
           likely(s_.reduced.axes.back().extent) >= 8 && likely(s_.reduced.tile_count()) >= 16;
  }

  void share_along_reduction() {
    vectorise(s_.reduced, point_budget());
    vectorise(s_.rest, point_budget());
    const std::int64_t tiles = std::max(likely(s_.reduced.tile_count()), likely(s_.rest.tile_count()));
    const std::int64_t rows = likely(s_.rows.tile_count());
    s_.team = power_of_two_within(tiles, 32);
    while (s_.team < (rows * s_.team < busy_threads_ ? kLargestBlock : kBlock) && tiles > std::int64_t{4} * s_.team) {
      s_.team *= 2;
    }
    // A row that its team divides stays in registers from one reduction to the next.
    const Expr count = s_.reduced.tile_count();
    if (!count.is_constant() || count != s_.rest.tile_count()) return;
    const int dividing = static_cast<int>(std::gcd<std::int64_t>(count.constant(), s_.team));
    if (dividing < 4 || count.constant() > kMostUnrolledTiles * dividing) return;
    s_.team = dividing;
    // Two rows share the loads of a norm's scale and offset, which are more bytes than a row.
    if (rows * s_.team >= busy_threads_ && !s_.rows.axes.empty() &&
        2 * count.constant() <= kMostUnrolledTiles * dividing && dividing >= 16 &&
        2 * s_.rest.tile_size() * kMostUnrolledTiles <= point_budget())
      s_.rows.axes.back().tile = largest_dividing(s_.rows.axes.back().extent, {2}, 2);
  }

  // Whether several vectors, such as a norm's for each channel, are the same all along the second axis.
  bool repeats_many_loads() const {
    const auto varies = [&](std::uint64_t mask, int from_end) {
      return (mask >> s_.rows.axes.rbegin()[from_end].id & 1U) != 0;
    };
    int count = 0;
    for (std::size_t id = 0; id < masks_.size(); ++id) {
      count += map_.body.instructions[id].op == ir::Op::Load && varies(masks_[id], 0) && !varies(masks_[id], 1) ? 1 : 0;
    }
    return count > 2;
  }

  void tile_rows() {
    vectorise(s_.rows, point_budget());
    if (s_.rows.axes.size() < 2) return;
    Tiling::Axis& innermost = s_.rows.axes.back();
    const bool gathers = main_address_.coord_mask() >> innermost.id & 1U && stride(innermost) != 1;
    if (gathers && innermost.extent.is_constant() && innermost.extent.constant() <= 16) {
      // With the whole axis unrolled, the arithmetic that scatters its reads folds away.
      innermost.tile = std::max<std::int64_t>(innermost.extent.constant(), 1);
      return;
    }
    // Where only the stores are vectors, each should fill its sectors by itself.
    const auto widest = static_cast<std::int64_t>(16 / size_of(lowering_.graph().dtype(lowering_.result())));
    if (gathers) innermost.tile = std::min(innermost.tile, widest);
    // A second axis turns a transposition's reads into vectors, and lets neighbouring windows share theirs.
    const std::int64_t room = std::min(likely(s_.rows.tile_count()) / busy_threads_, point_budget() / innermost.tile);
    for (auto axis = s_.rows.axes.rbegin() + 1; axis != s_.rows.axes.rend(); ++axis) {
      if (gathers && !reduces_ && stride(*axis) == 1) {
        axis->tile = largest_dividing(axis->extent, {8, 4, 2}, std::min<std::int64_t>(room, 16 / main_element_));
        // Neighbouring threads then read whole sectors between them.
        axis->neighbours = largest_dividing(axis->extent / axis->tile, {4, 5, 2, 3}, 5);
        return;
      }
    }
    if (reduces_ ? s_.rest.axes.empty() && likely(s_.reduced.tile_count()) < 2 * kShortReduction
                 : repeats_many_loads()) {
      Tiling::Axis& second = s_.rows.axes[s_.rows.axes.size() - 2];
      second.tile = largest_dividing(second.extent, {4, 2}, room);
    }
  }

  void share_across_rows() {
    const std::int64_t length = std::max(likely(s_.reduced.tile_count()), likely(s_.rest.tile_count()));
    const std::int64_t rows = likely(s_.rows.tile_count());
    const bool has_long_terms = std::ssize(map_.body.instructions) > kLongTerm && length > 1;
    if ((length >= kShortReduction || has_long_terms) && rows < busy_threads_) {
      // Eight vectors fill a cache line, but few rows are better spread over many blocks.
      s_.team_stride = power_of_two_within(rows / lowering_.compilation.target.multiprocessors, 8);
      s_.team_stride = std::max(s_.team_stride, power_of_two_within(rows, rows < 256 ? 2 : 4));
      s_.team = power_of_two_within(std::min(has_long_terms ? length : length / 4, busy_threads_ / rows),
                                    kLargestBlock / s_.team_stride);
      return;
    }
    for (Tiling* tiling : {&s_.reduced, &s_.rest}) {
      for (auto axis = tiling->axes.rbegin(); axis != tiling->axes.rend() && axis->extent.is_constant(); ++axis) {
        const std::int64_t extent = axis->extent.constant();
        if (extent < 1 || extent > point_budget() / (s_.rows.tile_size() * tiling->tile_size())) break;
        axis->tile = extent;
      }
    }
  }

  const Lowering& lowering_;
  const ir::Map& map_;
  const ir::Shape& shape_;
  int rank_;
  std::vector<std::uint64_t> masks_;
  std::int64_t busy_threads_;  // enough to hide the latency of memory
  bool reduces_ = false;
  Expr main_address_;
  std::size_t main_element_ = 8;
  std::size_t narrowest_ = 8;
  MapStrategy s_;
};

}  // namespace

Expr Tiling::tile_count() const {
  Expr count = 1;
  for (const Axis& axis : axes) count *= axis.extent / axis.tile;
  return count;
}

std::int64_t Tiling::tile_size() const {
  std::int64_t size = 1;
  for (const Axis& axis : axes) size *= axis.tile;
  return size;
}

std::vector<ir::Index> Tiling::points(const ir::Index& base, const Expr& position) const {
  ir::Shape counts;
  for (const Axis& axis : axes) counts.push_back(axis.extent / (axis.tile * axis.neighbours));
  for (const Axis& axis : axes) counts.emplace_back(axis.neighbours);
  const ir::Index digits = ir::unflatten(position, counts);
  std::vector<ir::Index> points{base};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr first = (digits[i] * axes[i].neighbours + digits[axes.size() + i]) * axes[i].tile;
    std::vector<ir::Index> longer;
    for (const ir::Index& point : points) {
      for (std::int64_t lane = 0; lane < axes[i].tile; ++lane) {
        longer.emplace_back(point)[static_cast<std::size_t>(axes[i].id)] = first + lane;
      }
    }
    points = std::move(longer);
  }
  return points;
}

std::string to_string(const MapStrategy& strategy) {
  std::string tile;
  for (const Tiling::Axis& axis : strategy.rows.axes) tile += fmt::format("{}{}", tile.empty() ? "" : "x", axis.tile);
  return fmt::format("tile {}, {}{} threads", tile.empty() ? "1" : tile,
                     strategy.team > 1 ? fmt::format("team {} by {}, ", strategy.team, strategy.team_stride) : "",
                     strategy.threads);
}

std::vector<MapStrategy> map_strategies(const Lowering& lowering) { return Chooser(lowering).run(); }

}  // namespace smelt::backends::cuda
