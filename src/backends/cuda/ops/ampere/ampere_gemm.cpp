#include "backends/cuda/ops/ampere/ampere_gemm.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "base/fail.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {

using ir::Expr;

AmpereGemm::AmpereGemm(const Lowering& lowering) : TensorCoreGemm(lowering) {
  merge_taps();
  if (!is_turing() && depth_.is_constant() && size_of(lowering.result_dtype()) <= 2 &&
      ir::is_multiple(view_.columns(), 8))
    residual_ = find_residual(lowering, view_);
}

// The pixels must lie under the results one for one, at even distances.
bool AmpereGemm::suits_halo() const {
  constexpr std::int64_t kMostTaps = 7;
  constexpr std::int64_t kLongestReach = 31;
  const auto reach = [&](std::size_t axis) { return (filter_.taps[axis] - 1) * filter_.dilations[axis]; };
  if (is_turing() || !right_is_constant_ || left_map_ != nullptr || reach(kAcross) == 0 ||
      reach(kAcross) > kLongestReach)
    return false;
  const ir::Shape input = in_three_dimensions(lowering_.graph().shape(lowering_.input(0)), 1);
  const ir::Shape result = in_three_dimensions(lowering_.graph().shape(lowering_.result()), 1);
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    const Expr& pad = filter_.pads[axis];
    if (filter_.taps[axis] > kMostTaps || filter_.strides[axis] != 1 || input[2 + axis] != result[2 + axis] ||
        !pad.is_constant() || pad.constant() < 0 || pad.constant() > reach(axis))
      return false;
  }
  const schedule::Layout& layout = lowering_.schedule.layout(lowering_.input(0));
  const std::optional<MatrixLayout> pixels = view_.as_matrices(layout, depth_, dtype_);
  return pixels && pixels->row_stride == layout.strides.back();
}

std::vector<AmpereGemm> AmpereGemm::forms() const {
  std::vector<int> widths = row_widths();
  // Short rows leave room for more stages of a large tile, so they are always offered.
  if (widths.front() == 128 && std::ranges::count(widths, 64) == 0) widths.push_back(64);
  std::vector<AmpereGemm> forms;
  for (const int width : widths) {
    forms.emplace_back(*this).row_bytes_ = width;
    if (!suits_halo()) continue;
    AmpereGemm& halo = forms.emplace_back(AmpereGemm(forms.back()));
    halo.shifts_ = static_cast<int>(filter_.taps[kAcross]);
    halo.halo_lines_ = static_cast<int>((halo.shifts_ - 1) * filter_.dilations[kAcross] / 8 + 1) * 8;
  }
  return forms;
}

std::vector<AmpereGemm> AmpereGemm::splits_of(const AmpereTile& tile) const {
  constexpr int kLargestSplitTile = 128 * 64;
  std::vector<AmpereGemm> ways;
  const std::int64_t tiles = lowering_.likely(tile_count(tile));
  for (const int split_k : {2, 3, 4, 6, 8, 12}) {
    if (!has_workspace() || tile.area() > kLargestSplitTile || tiles * split_k * tile.area() > workspace_size() ||
        lowering_.likely(steps()) < split_k ||
        lowering_.likely(steps()) * shifts_ * row_bytes_ < split_k * kLeastBytesOfSplit)
      break;
    ways.emplace_back(*this).split_k_ = split_k;
    // No block knows beforehand whether it will be the one to finish the tile.
    ways.back().residual_.reset();
  }
  return ways;
}

std::vector<AmpereGemm> AmpereGemm::with_any_stages(const AmpereTile& tile) const {
  const int fit = (target().shared_bytes - 1024 - bytes_beside_stages(tile)) / stage_bytes(tile);
  std::vector<AmpereGemm> ways;
  for (int stages = least_stages(); stages <= std::min(fit, is_turing() ? 2 : kMostStages); ++stages)
    ways.emplace_back(*this).stages_ = stages;
  return ways;
}

// A halo's steps are long, so that one ahead is enough.
int AmpereGemm::least_stages() const {
  return is_turing() || left_map_ != nullptr || steps().bounds().high <= 2 || shifts_ > 1 ? 2 : 3;
}

// As many as fit beside the blocks that the registers allow, or beside fewer if that leaves too few.
int AmpereGemm::stages(const AmpereTile& tile) const {
  if (stages_ > 0) return stages_;
  // Longer rows would not leave Turing or a hook the registers in which they wait.
  if (is_turing() && stage_bytes(tile) > 2048 * 2 * tile.warps()) return 0;
  if (left_map_ != nullptr && tile.rows() * row_bytes_ > 2048 * tile.warps()) return 0;
  // Nor would they leave a halo those for its edges.
  const bool has_halo = shifts_ > 1;
  if (has_halo && (tile.blocks_down > 5 || (row_bytes_ == 128 && tile.blocks_down * tile.runs_across > 4))) return 0;
  const bool has_two = is_turing() || left_map_ != nullptr || steps().bounds().high <= 2;
  const int least = least_stages();
  int most = tile.area() > 4096 ? 4 : kMostStages;
  if (has_two || has_halo) most = has_two ? 2 : 3;
  int blocks = tile.resident();
  // Blocks that leave room take it for further stages, which also keeps them from crowding on one multiprocessor.
  if (!has_two && link.reserved_bytes == 0 && blocks_on_each(tile) < blocks) {
    blocks = static_cast<int>(std::max<std::int64_t>(blocks_on_each(tile), 1));
    most = static_cast<int>(
        std::clamp<std::int64_t>(lowering_.likely(ir::ceil_div(steps(), split_k_)), least, kMostStages));
  }
  if (residual_ && stages_with_residual(tile) <= kMostStages) most = std::max(most, stages_with_residual(tile));
  for (; blocks > 0; --blocks) {
    const int fit = (target().shared_bytes / blocks - 1024 - bytes_beside_stages(tile)) / stage_bytes(tile);
    if (fit >= least) return std::min(fit, most);
  }
  return 0;
}

double AmpereGemm::repeats(const AmpereTile& tile) const {
  const double inputs = passes::likely_count(lowering_.graph(), lowering_.graph().shape(lowering_.input(0)));
  const Expr tiles_across = ir::ceil_div(view_.weight_columns(), tile.columns());
  return passes::likely_count(lowering_.graph(), {view_.batches() * view_.rows() * depth_}) *
         static_cast<double>(taps() * lowering_.likely(tiles_across)) / inputs;
}

int AmpereGemm::stage_bytes(const AmpereTile& tile) const {
  if (!packed_) return ((link.left_is_on_chip ? 0 : tile.rows()) + halo_lines_ + shifts_ * tile.columns()) * row_bytes_;
  const std::int64_t right =
      tile.columns() * step_elements() * packed_->bits() / 8 + tile.columns() / 16 * packed_->record_bytes();
  return tile.rows() * row_bytes_ + static_cast<int>((right + 127) / 128 * 128);
}

int AmpereGemm::resident(const AmpereTile& tile) const {
  // Unpacking takes further registers.
  return std::min(packed_ ? 8 / tile.warps() : tile.resident(), target().shared_bytes / (shared_bytes(tile) + 1024));
}

Expr AmpereGemm::tile_count(const AmpereTile& tile) const {
  return view_.batches() * ir::ceil_div(view_.rows(), tile.rows()) *
         ir::ceil_div(view_.weight_columns(), tile.columns());
}

std::int64_t AmpereGemm::workspace_size() const {
  return lowering_.graph().shape(lowering_.node.outputs.back()).front().constant();
}

// At a larger shape, fewer blocks share a tile, so that their sums fit.
Expr AmpereGemm::splits(const AmpereTile& tile) const {
  if (split_k_ == 1) return 1;
  return max(min(min(Expr(workspace_size() / tile.area()) / max(tile_count(tile), 1), steps()), split_k_), 1);
}

int AmpereGemm::epilogue_bytes() const {
  const ir::Graph& graph = lowering_.graph();
  std::size_t bytes = link.stores_result ? size_of(lowering_.result_dtype()) : 0;
  for (const ir::ValueId operand : std::span(lowering_.node.inputs).subspan(2))
    bytes += graph.shape(operand) == graph.shape(lowering_.result()) ? size_of(graph.dtype(operand)) : 0;
  return static_cast<int>(bytes);
}

std::int64_t AmpereGemm::blocks_on_each(const AmpereTile& tile) const {
  return lowering_.likely(ir::ceil_div(tile_count(tile) * split_k_, target().multiprocessors));
}

int AmpereGemm::stages_with_residual(const AmpereTile& tile) const {
  const int bytes = tile.area() * static_cast<int>(size_of(lowering_.result_dtype()));
  return static_cast<int>(steps().constant()) + (bytes + stage_bytes(tile) - 1) / stage_bytes(tile);
}

// It pays only where the weights stay, and where a block's one tile more than its neighbour's is a small part of its
// work.
bool AmpereGemm::is_persistent(const AmpereTile& tile) const {
  constexpr std::int64_t kLeastTilesOfBlock = 6;
  const bool has_plain_stages = !is_turing() && left_map_ == nullptr && !packed_ && row_bytes_ > 32 && split_k_ == 1;
  // The next tile would overwrite the moments.
  if (!has_plain_stages || reads_moments() || gives_moments() || !right_is_constant_ || view_.batches() != 1 ||
      refills_stages(tile))
    return false;
  const std::int64_t tiles_across = ir::ceil_div(view_.weight_columns(), tile.columns()).constant();
  return blocks_on_each(tile) >= kLeastTilesOfBlock * resident(tile) &&
         target().multiprocessors * resident(tile) % tiles_across == 0;
}

// Whose weights are fetched while the kernel before still runs. Blocks of later waves would only wait longer for their
// first step, as would those that find no room beside that kernel's.
int AmpereGemm::early_steps(const AmpereTile& tile) const {
  const bool starts_early =
      target().has(kDependentLaunch) && !link.left_is_on_chip && blocks_on_each(tile) <= resident(tile);
  return starts_early && right_is_constant_ && !is_turing() ? std::min(stages(tile) - 1, 3) : 0;
}

// Where all blocks would ask for the same few lines of the L2 cache, each multiprocessor keeps its own copy. The L1
// cache has this much beside the most shared memory, and the left factor passes it by.
bool AmpereGemm::right_stays_in_l1(const AmpereTile& tile) const {
  constexpr std::int64_t kLeastL1Bytes = 24 << 10;
  return right_is_constant_ &&
         lowering_.likely(view_.batches() * view_.weight_columns() * steps()) * shifts_ * row_bytes_ <= kLeastL1Bytes &&
         lowering_.likely(tile_count(tile)) > target().multiprocessors;
}

// Of each column's weights. The blocks that run together must leave room in the L2 cache.
std::int64_t AmpereGemm::prefetched_bytes(const AmpereTile& tile) const {
  if (!right_is_constant_ || is_turing() || !refills_stages(tile)) return 0;
  const double columns = std::min<double>(lowering_.likely(view_.batches() * view_.weight_columns()) * split_k_,
                                          target().multiprocessors * resident(tile) * tile.columns());
  return static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::min(target().l2_bytes / 4 / columns, 16384.0))));
}

AmpereWork AmpereGemm::work(const AmpereTile& tile, const ir::Bindings& symbols) const {
  const auto size = [&](const Expr& expr) { return std::max<std::int64_t>(ir::evaluate(expr, symbols), 1); };
  return {.tile = tile,
          .stages = stages(tile),
          .stage_bytes = stage_bytes(tile),
          .resident = resident(tile),
          .split_k = static_cast<int>(size(splits(tile))),
          .batches = size(view_.batches()),
          .rows = size(view_.rows()),
          .columns = size(view_.weight_columns()),
          .steps = size(steps()),
          .row_bytes = row_bytes_,
          .taps = static_cast<int>(taps()),
          .shifts = shifts_,
          .epilogue_cost = epilogue_cost(),
          .epilogue_bytes = epilogue_bytes(),
          .multiprocessors = target().multiprocessors,
          .left_is_on_chip = link.left_is_on_chip};
}

double AmpereGemm::cycles(const AmpereTile& tile, const ir::Bindings& symbols) const {
  return predicted_cycles(work(tile, symbols), target());
}

std::string AmpereGemm::name(const AmpereTile& tile) const {
  return fmt::format("{}x{}{}, {} stages of {} bytes{}", tile.rows(), tile.columns(),
                     split_k_ > 1 ? fmt::format(" split-K {}", split_k_) : "", stages(tile), row_bytes_,
                     shifts_ > 1 ? ", halo" : "");
}

std::string AmpereGemm::whole_tactic(const AmpereTile& tile) const {
  return fmt::format("{} of {} warps by {}{}{}", name(tile), tile.warps_down, tile.warps_across,
                     stages_residual(tile) ? ", staged residual" : "", is_persistent(tile) ? ", persistent" : "");
}

std::string AmpereGemm::detail(const AmpereTile& tile) const {
  return TensorCoreGemm::detail((packed_                ? fmt::format(" from {} bits, ", packed_->bits())
                                 : left_map_ != nullptr ? " with a load hook, "
                                                        : ", ") +
                                name(tile) + (stages_residual(tile) ? ", staged residual" : ""));
}

Kernel AmpereGemm::outline() const {
  AmpereGemm plain = *this;
  plain.stages_ = 2;
  plain.residual_.reset();
  KernelWriter writer(lowering_, "", true);
  plain.define(writer, {}, "Problem");
  return writer.finish("", "", {.blocks = 0, .shared_bytes = 1}, "");
}

Kernel AmpereGemm::kernel(const AmpereTile& tile, bool is_open) const {
  KernelWriter writer(lowering_, std::string(ir::name_of(lowering_.node.primitive)), is_open);
  define(writer, tile, "Problem");
  const Expr jobs = tile_count(tile) * splits(tile);
  const bool persists = is_persistent(tile);
  return writer.finish("ampere_gemm.cuh",
                       persists ? "persistent_ampere_gemm<Problem<I>, I>(a);\n"
                                : "ampere_gemm<Problem<I>, I>(a, block_in_order(a.backwards));\n",
                       {persists ? min(jobs, target().multiprocessors * resident(tile)) : jobs, 32 * tile.warps(),
                        shared_bytes(tile), is_turing() ? std::min(resident(tile), 8 / tile.warps()) : resident(tile)},
                       detail(tile) + (persists ? ", persistent" : "") + (is_open ? ", shared" : ""));
}

}  // namespace smelt::backends::cuda
