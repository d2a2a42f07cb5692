#include "backends/cuda/ops/gemm/gemm_tactic.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr int kSharedBytesKeptForEachBlock = 1024;
constexpr int kMostStages = 12;
constexpr std::int64_t kLeastStepsOfLargeSplit = 16;

std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

// Gives the tactic as many stages as fit and help, if that is enough.
std::optional<GemmTactic> with_stages(GemmTactic tactic, const GemmWork& work, const Target& target, int sharers) {
  const std::int64_t tiles_each =
      tactic.split_k > 1 ? 1 : ceil_div(tactic.jobs(work), tactic.most_blocks(work, target));
  const std::int64_t steps_each = ceil_div(work.steps, tactic.split_k) * tiles_each;
  const int fewest = steps_each > 2 && work.taps == 1 ? 3 : 2;
  tactic.stages = static_cast<int>(std::clamp<std::int64_t>(steps_each, fewest, kMostStages));
  while (tactic.shared_bytes(work) > target.shared_bytes / sharers - kSharedBytesKeptForEachBlock) {
    if (--tactic.stages < fewest) return std::nullopt;
  }
  return tactic;
}

std::vector<GemmTactic> tile_shapes(const GemmWork& work) {
  std::vector<GemmTactic> shapes;
  for (const int columns : {16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256}) {
    // An unusual width must earn its place by dividing the columns evenly.
    const std::int64_t waste = ceil_div(work.columns, columns) * columns - work.columns;
    const bool usual = (columns & (columns - 1)) == 0;
    const int grain = work.staged_bytes == 1 ? 32 : 16;
    if (columns % grain != 0 || waste >= (usual ? std::max(columns / 2, grain) : grain + work.columns / 16)) continue;
    for (const int slabs : {1, 2, 4}) {
      if (slabs * columns > (slabs == 4 ? 128 : 256)) continue;
      for (const int blocks : {1, 2}) {
        if (slabs * columns <= 128 || blocks == 1) shapes.push_back({1, false, slabs, columns, 1, 0, false, blocks});
      }
      shapes.push_back({2, true, slabs, columns});
      if (slabs < 4) shapes.push_back({2, false, slabs, columns});
      if (slabs * columns <= 64) shapes.push_back({2, true, slabs, columns, 1, 0, false, 2});
    }
    for (const int split_k : {2, 4, 8}) {
      if (columns <= 128 && work.steps >= std::int64_t{2} * split_k) shapes.push_back({1, false, 1, columns, split_k});
      // A deep product of few rows is bound by the L2 cache, which larger tiles ask less of.
      if (columns >= 64 && columns <= 192 && work.rows > 64 && work.steps >= kLeastStepsOfLargeSplit * split_k)
        shapes.push_back({2, false, 1, columns, split_k});
    }
  }
  return shapes;
}

// One block makes whole rows. A follower holds its sums beside its left factor, which takes half the room.
std::vector<GemmTactic> chain_shapes(const GemmWork& work) {
  constexpr int kMostHeldColumns = 320;
  std::vector<GemmTactic> shapes;
  for (GemmTactic shape : tile_shapes(work)) {
    int left = shape.columns;
    for (const GemmWork& follower : work.followers) {
      const int own = shape.for_follower(follower).columns;
      shape.further_columns = std::max(shape.further_columns, left / 2 + own - shape.columns);
      left = own;
    }
    const int most = shape.blocks_per_multiprocessor > 1 ? 128 / shape.groups : kMostHeldColumns;
    if (shape.columns >= work.columns && shape.split_k == 1 && shape.held_columns() <= most) shapes.push_back(shape);
  }
  return shapes;
}

std::vector<GemmTactic> head_shapes(const GemmWork& work) {
  const int columns = 3 * work.attention.head_size;
  if (work.attention.tile_rows <= 64) return {{1, false, 1, columns}, {2, true, 1, columns}};
  if (!work.has_light_epilogue && columns > 128) return {{2, false, 1, columns}};
  return {{2, false, 1, columns}, {2, true, 2, columns}};
}

std::vector<GemmTactic> shapes_for(const GemmWork& work, const Target& target) {
  if (work.attention.tokens > 0) return head_shapes(work);
  if (!work.followers.empty()) return chain_shapes(work);
  std::vector<GemmTactic> shapes = tile_shapes(work);
  // Of those that hide their epilogue it loads the least, but its sums leave a thread few registers.
  if (work.has_light_epilogue && work.columns % 192 == 0 && work.is_bound_by_power(target))
    shapes.push_back({2, true, 2, 192});
  return shapes;
}

}  // namespace

bool GemmWork::is_bound_by_power(const Target& target) const {
  // Of 128 x 128 results, and as deep as 128 bytes.
  constexpr double kLeastSteps = 16;
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const double all_steps = real(batches) * real(rows) * real(columns) * real(steps) / (128 * 128);
  return reuse == 1 && taps == 1 && row_bytes == 128 && steps >= 8 && columns >= 512 &&
         all_steps >= kLeastSteps * target.multiprocessors;
}

int GemmTactic::shared_bytes(const GemmWork& work) const {
  if (work.attention.tokens > 0) return follower_start(work, 0) + attention_bytes();
  return shared_bytes(work, work.followers.size());
}

int GemmTactic::staging_slots(const GemmWork& work) const {
  if (work.staged_bytes == 0 || (!work.stores_result && !work.has_residual)) return 0;
  const int chunks = slabs * columns / chunk_columns(work);
  // A link's stores then drain while the others are at work.
  if (work.has_residual || work.is_link) return chunks;
  return std::min(chunks, 256 / (chunk_columns(work) * work.staged_bytes));
}

int GemmTactic::stores(const GemmWork& work) const {
  return work.staged_bytes > 0 && work.stores_result ? slabs * columns / chunk_columns(work) : 0;
}

int GemmTactic::follower_start(const GemmWork& work, std::size_t number) const {
  return static_cast<int>(ceil_div(shared_bytes(work, number), 1024) * 1024);
}

int GemmTactic::shared_bytes(const GemmWork& work, std::size_t followers) const {
  if (followers > 0) {
    const GemmWork& last = work.followers[followers - 1];
    return follower_start(work, followers - 1) + for_follower(last).shared_bytes(last);
  }
  const std::int64_t slab = ceil_div(std::int64_t{work.slab_rows} * work.row_bytes, 1024) * 1024;
  const std::int64_t ring =
      stages * slab * (rows() / 64) + (keeps_right ? work.steps * work.taps : stages) * columns * work.row_bytes;
  const int owning_warps = 4 * groups / std::min(split_k, 4);
  const int staging =
      (groups == 1 ? 4 : owning_warps) * staging_slots(work) * 16 * chunk_columns(work) * work.staged_bytes;
  const int partial_sums = (split_k - 1) * owning_warps * 16 * columns * 4;
  const int barriers = 8 * (2 * stages + 2 + 4 * groups + (split_k > 1 ? 4 * groups : 4));
  constexpr std::int64_t kMoreThanAnyGpuHas = 1 << 24;
  const std::int64_t bytes = ceil_div(ring, 1024) * 1024 + staging + partial_sums + barriers;
  return static_cast<int>(std::min(bytes, kMoreThanAnyGpuHas));
}

GemmTactic GemmTactic::for_follower(const GemmWork& follower) const {
  return {groups, ping_pong, slabs, static_cast<int>(16 * ceil_div(follower.columns, 16)), 1, 0, true};
}

std::int64_t GemmTactic::jobs(const GemmWork& work) const {
  return work.batches * ceil_div(work.rows, multicast ? 2 * rows() : rows()) * ceil_div(work.columns, columns) *
         cluster();
}

std::int64_t GemmTactic::most_blocks(const GemmWork& work, const Target& target) const {
  const std::int64_t slots = std::int64_t{target.multiprocessors} * blocks_per_multiprocessor;
  // A block that keeps its right factor must meet the same columns in each of its tiles.
  const std::int64_t across = keeps_right ? ceil_div(work.columns, columns) : cluster();
  return std::max(slots / across, std::int64_t{1}) * across;
}

std::string to_string(const GemmTactic& tactic) {
  return fmt::format("{}x{}{}{}, {} stages{}{}{}", tactic.rows(), tactic.columns,
                     tactic.groups == 1 ? ""
                     : tactic.ping_pong ? " ping-pong"
                                        : " cooperative",
                     tactic.split_k > 1 ? fmt::format(" split-K {}", tactic.split_k) : "", tactic.stages,
                     tactic.keeps_right ? ", resident" : "", tactic.blocks_per_multiprocessor > 1 ? ", paired" : "",
                     tactic.multicast ? ", multicast" : "");
}

std::vector<GemmTactic> possible_tactics(const GemmWork& work, const Target& target) {
  std::vector<GemmTactic> tactics;
  const auto add = [&](const GemmTactic& shape, int sharers) {
    const auto tactic = with_stages(shape, work, target, sharers);
    if (tactic && (tactics.empty() || tactics.back() != *tactic)) tactics.push_back(*tactic);
  };
  for (const GemmTactic& shape : shapes_for(work, target)) {
    const std::int64_t jobs = shape.jobs(work);
    const bool one_round = jobs <= target.multiprocessors;
    if (one_round ? shape.ping_pong || shape.blocks_per_multiprocessor > 1
                  : shape.split_k > 1 && jobs > std::int64_t{2} * target.multiprocessors) {
      continue;
    }
    if (work.taps == 1) {
      if (one_round || shape.split_k == 1) add(shape, shape.blocks_per_multiprocessor);
      // Half the shared memory leaves room for the next kernel to start.
      if (shape.split_k > 1 ? shape.groups == 1 : one_round) add(shape, 2);
    }
    if (shape.split_k > 1) continue;
    GemmTactic variant = shape;
    variant.multicast = true;
    if (work.taps == 1 && work.steps >= 4 && shape.columns >= 96 && work.rows > shape.rows() &&
        work.followers.empty()) {
      add(variant, shape.blocks_per_multiprocessor);
    }
    variant = shape;
    variant.keeps_right = true;
    if (work.can_keep_right && (!one_round || work.taps > 1) &&
        ceil_div(work.columns, shape.columns) <= target.multiprocessors) {
      add(variant, shape.blocks_per_multiprocessor);
    }
  }
  return tactics;
}

}  // namespace smelt::backends::cuda
