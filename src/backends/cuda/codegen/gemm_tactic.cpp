#include "backends/cuda/codegen/gemm_tactic.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr int kSharedBytes = 228 * 1024;
constexpr int kSharedBytesKeptForEachBlock = 1024;
constexpr int kMostStages = 12;

std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

std::int64_t tile_count(const GemmTactic& tactic, const GemmWork& work) {
  return work.batches * ceil_div(work.rows, tactic.rows()) * ceil_div(work.columns, tactic.columns);
}

// Gives the tactic as many stages as fit and help, if that is enough.
std::optional<GemmTactic> with_stages(GemmTactic tactic, const GemmWork& work, const Target& target, int sharers) {
  const std::int64_t tiles_each = ceil_div(tile_count(tactic, work), tactic.most_blocks(work, target));
  const std::int64_t steps_each = ceil_div(work.steps, tactic.split) * tiles_each;
  const int fewest = steps_each > 2 ? 3 : 2;
  tactic.stages = static_cast<int>(std::clamp<std::int64_t>(steps_each, fewest, kMostStages));
  while (tactic.shared_bytes(work) > kSharedBytes / sharers - kSharedBytesKeptForEachBlock) {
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
    if (waste >= (usual ? std::max(columns / 2, 16) : 16 + work.columns / 16)) continue;
    for (const int slabs : {1, 2}) {
      if (slabs * columns > 256) continue;
      for (const int blocks : {1, 2}) {
        if (slabs * columns <= 128 || blocks == 1) shapes.push_back({1, false, slabs, columns, 1, 0, false, blocks});
      }
      for (const bool alternate : {false, true}) shapes.push_back({2, alternate, slabs, columns});
      if (slabs * columns <= 64) shapes.push_back({2, true, slabs, columns, 1, 0, false, 2});
    }
    for (const int split : {2, 4, 8}) {
      if (columns <= 128 && work.steps >= std::int64_t{2} * split) shapes.push_back({1, false, 1, columns, split});
    }
  }
  return shapes;
}

}  // namespace

int GemmTactic::staging_slots(const GemmWork& work) const {
  const int chunks = slabs * columns / chunk_columns();
  if (!work.staged) return 0;
  return work.has_residual ? chunks : std::min(chunks, 128 / chunk_columns());
}

int GemmTactic::shared_bytes(const GemmWork& work) const {
  const std::int64_t ring =
      (std::int64_t{stages} * rows() + (keeps_right ? work.steps : stages) * columns) * work.row_bytes;
  const int staging = 4 * groups * staging_slots(work) * 16 * chunk_columns() * 2;
  const int partial_sums = (split - 1) * (4 / std::min(split, 4)) * 16 * columns * 4;
  const int barriers = 8 * (2 * stages + 2 + 4 * groups + 4);
  return static_cast<int>(std::min<std::int64_t>(ceil_div(ring, 1024) * 1024, kSharedBytes)) + staging + partial_sums +
         barriers;
}

std::int64_t GemmTactic::most_blocks(const GemmWork& work, const Target& target) const {
  const std::int64_t slots = std::int64_t{target.multiprocessors} * blocks_per_multiprocessor;
  // A block that keeps its right factor must meet the same columns in each of its tiles.
  const std::int64_t across = keeps_right ? ceil_div(work.columns, columns) : 1;
  return std::max(slots / across, std::int64_t{1}) * across;
}

std::string to_string(const GemmTactic& tactic) {
  return fmt::format("{}x{}{}{}, {} stages{}{}", tactic.rows(), tactic.columns,
                     tactic.groups == 1 ? ""
                     : tactic.alternate ? " alternating"
                                        : " shared",
                     tactic.split > 1 ? fmt::format(" split {}", tactic.split) : "", tactic.stages,
                     tactic.keeps_right ? ", resident" : "", tactic.blocks_per_multiprocessor > 1 ? ", paired" : "");
}

double predicted_cycles(const GemmTactic& tactic, const GemmWork& work, const Target& target) {
  const auto real = [](std::int64_t n) { return static_cast<double>(n); };
  const std::int64_t jobs = std::max<std::int64_t>(tile_count(tactic, work), 1) * tactic.split;
  const std::int64_t slots = tactic.most_blocks(work, target) / tactic.blocks_per_multiprocessor;
  const double rounds = real(ceil_div(jobs, tactic.split > 2 ? slots * 7 / 8 + 1 : slots));
  const double busy = real(std::min(jobs, slots));
  const double rows = tactic.rows();
  const double columns = tactic.columns;

  const double multiply = rows / 64 * work.row_bytes / 32 * std::max(columns / 2, 16 + columns / 4);
  const double loaded_rows = rows + (tactic.keeps_right ? 0 : columns);
  const double load = loaded_rows * std::max(work.row_bytes / std::min(64.0, 5000 / busy), 1.5);
  const double latency = 1000.0 / (tactic.stages * tactic.blocks_per_multiprocessor);
  const double loop = real(ceil_div(work.steps, tactic.split)) * (std::max({multiply, load, latency}) + 20);
  const double finish = 300 + rows * columns / 128 * (4 + work.epilogue_cost + (work.staged ? 0 : 8));

  const int streams = (tactic.alternate ? 2 : 1) * tactic.blocks_per_multiprocessor;
  const double wait = work.has_residual ? std::max(0.0, 1200 - loop) : 0;
  const double each = std::max({loop, finish - 300, (loop + wait + finish) / streams});
  const double join = tactic.split > 1 ? 700 + 3.0 * columns * tactic.split : 0;
  // A block that leaves no room beside it keeps the next kernel from starting early.
  const double start = tactic.shared_bytes(work) > kSharedBytes / 2 || tactic.moves_registers() ? 1200 : 0;
  return start + (rounds - 1) * each + loop + join + finish;
}

std::vector<GemmTactic> ranked_tactics(const GemmWork& work, const Target& target) {
  std::multimap<double, GemmTactic> by_time;
  for (GemmTactic shape : tile_shapes(work)) {
    const std::int64_t jobs = tile_count(shape, work) * shape.split;
    const bool one_round = jobs <= target.multiprocessors;
    if (one_round ? shape.alternate || shape.blocks_per_multiprocessor > 1
                  : shape.split > 1 && jobs > std::int64_t{2} * target.multiprocessors) {
      continue;
    }
    for (const bool keeps_right : {false, true}) {
      shape.keeps_right = keeps_right;
      if (keeps_right && (!work.can_keep_right || one_round || shape.split > 1 ||
                          ceil_div(work.columns, shape.columns) > target.multiprocessors)) {
        continue;
      }
      const auto roomy = with_stages(shape, work, target, shape.blocks_per_multiprocessor);
      const auto modest = one_round || shape.split > 1 ? with_stages(shape, work, target, 2) : std::nullopt;
      if (roomy && (one_round || shape.split == 1)) by_time.emplace(predicted_cycles(*roomy, work, target), *roomy);
      if (modest && (modest != roomy || !one_round)) by_time.emplace(predicted_cycles(*modest, work, target), *modest);
    }
  }
  std::vector<GemmTactic> tactics;
  for (const auto& entry : by_time) tactics.push_back(entry.second);
  ensure(!tactics.empty(), "some tile fits every product");
  return tactics;
}

}  // namespace smelt::backends::cuda
