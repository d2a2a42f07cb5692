#include "backends/cuda/ops/gemm/ampere_gemm.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <memory>

#include "backends/cuda/codegen/load_hook.hpp"
#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/ops/gemm/ampere_tactic.hpp"
#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"
#include "backends/cuda/ops/gemv/gemv.hpp"
#include "base/fail.hpp"
#include "passes/analysis/contraction.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kRun = 8;
constexpr int kLargestSplitTile = 128 * 64;
constexpr std::int64_t kLeastBytesOfSplit = 384;  // of each row

using Tile = AmpereTile;

constexpr std::array<Tile, 21> kTiles{
    {{2, 4, 7, 1}, {1, 4, 7, 1}, {1, 4, 5, 1}, {2, 4, 3, 2}, {4, 2, 3, 2}, {2, 2, 3, 2}, {4, 1, 3, 2},
     {2, 4, 4, 2}, {4, 2, 4, 2}, {2, 2, 4, 2}, {4, 1, 4, 2}, {4, 1, 2, 3}, {2, 2, 4, 1}, {2, 2, 2, 2},
     {4, 1, 4, 1}, {2, 2, 2, 1}, {4, 1, 2, 1}, {4, 1, 1, 1}, {2, 2, 1, 1}, {2, 1, 1, 1}, {1, 2, 1, 1}}};

// A warp has all the rows, so that each weight is unpacked once in a block.
constexpr std::array<Tile, 4> kPackedTiles{{{1, 8, 8, 1}, {1, 4, 8, 1}, {1, 4, 4, 1}, {1, 2, 4, 1}}};

class AmpereGemm : private TensorCoreGemm {
 public:
  explicit AmpereGemm(const Lowering& lowering) : TensorCoreGemm(lowering) { merge_taps(); }
  AmpereGemm(const Lowering& lowering, PackedFactor packed) : TensorCoreGemm(lowering), packed_(std::move(packed)) {}

  AmpereGemm(const Lowering& lowering, const ir::Node& left_map) : TensorCoreGemm(lowering), left_map_(&left_map) {}

  using TensorCoreGemm::has_parts_for;

  // How often a hook computes each element.
  double repeats(const Tile& tile) const {
    const double inputs = passes::likely_count(lowering_.graph(), lowering_.graph().shape(lowering_.input(0)));
    const Expr tiles_across = ir::ceil_div(view_.weight_columns(), tile.columns());
    return passes::likely_count(lowering_.graph(), {view_.batches() * view_.rows() * depth_}) *
           static_cast<double>(taps() * lowering_.likely(tiles_across)) / inputs;
  }

  // Short rows leave room for more stages of a large tile, so they are always offered.
  std::vector<AmpereGemm> forms() const {
    std::vector<int> widths = row_widths();
    if (widths.front() == 128 && std::ranges::count(widths, 64) == 0) widths.push_back(64);
    std::vector<AmpereGemm> forms(widths.size(), *this);
    for (std::size_t i = 0; i < widths.size(); ++i) forms[i].row_bytes_ = widths[i];
    return forms;
  }

  // The same with a halo, if neighbouring results read neighbouring pixels of a line that is as long as theirs.
  std::vector<AmpereGemm> halo_forms() const {
    constexpr std::int64_t kMostShifts = 7;
    constexpr std::int64_t kLongestReach = 31;
    const Expr& pad = filter_.pads[kAcross];
    const std::int64_t reach = (filter_.taps[kAcross] - 1) * filter_.dilations[kAcross];
    if (is_turing() || !right_is_constant_ || reach == 0 || reach > kLongestReach ||
        filter_.taps[kAcross] > kMostShifts || filter_.strides[kAcross] != 1 || !pad.is_constant() ||
        pad.constant() < 0 || pad.constant() > reach ||
        lowering_.graph().shape(lowering_.input(0)).back() != lowering_.graph().shape(lowering_.result()).back()) {
      return {};
    }
    std::vector<AmpereGemm> halos = forms();
    for (AmpereGemm& halo : halos) {
      halo.shifts_ = static_cast<int>(filter_.taps[kAcross]);
      halo.halo_lines_ = static_cast<int>(reach / 8 + 1) * 8;
    }
    return halos;
  }

  // As many as fit beside the blocks that the registers allow, or beside fewer if that leaves too few. 0 if none do.
  int stages(const Tile& tile) const {
    // Longer rows would not leave Turing or a hook the registers in which they wait.
    if (is_turing() && stage_bytes(tile) > 2048 * 2 * tile.warps()) return 0;
    if (left_map_ != nullptr && tile.rows() * row_bytes_ > 2048 * tile.warps()) return 0;
    // A halo's steps are long, so that one ahead is enough, and few.
    if (shifts_ > 1) {
      const auto fit = [&](int blocks) { return (target().shared_bytes / blocks - 1024) / stage_bytes(tile); };
      int blocks = tile.resident();
      while (blocks > 1 && fit(blocks) < 2) --blocks;
      return fit(blocks) < 2 ? 0 : std::min(fit(blocks), steps().constant() > 2 ? 3 : 2);
    }
    const int least = is_turing() || left_map_ != nullptr || steps().bounds().high <= 2 ? 2 : 3;
    for (int blocks = tile.resident(); blocks > 0; --blocks) {
      const int fit = (target().shared_bytes / blocks - 1024 - norm_bytes(tile)) / stage_bytes(tile);
      if (fit >= least) return least == 2 ? 2 : std::min(fit, tile.rows() * tile.columns() > 4096 ? 4 : 6);
    }
    return 0;
  }

  std::string name(const Tile& tile) const {
    return fmt::format("{}x{}{}, {} stages of {} bytes{}", tile.rows(), tile.columns(),
                       split_k_ > 1 ? fmt::format(" split-K {}", split_k_) : "", stages(tile), row_bytes_,
                       shifts_ > 1 ? ", halo" : "");
  }

  // The same with the depth shared among blocks, in each way that could pay.
  std::vector<AmpereGemm> splits_of(const Tile& tile) const {
    std::vector<AmpereGemm> ways;
    const std::int64_t tiles = lowering_.likely(tile_count(tile));
    for (const int split_k : {2, 3, 4, 6, 8, 12}) {
      if (!has_workspace() || tile.area() > kLargestSplitTile || tiles * split_k * tile.area() > workspace_size() ||
          lowering_.likely(steps()) < split_k ||
          lowering_.likely(steps()) * shifts_ * row_bytes_ < split_k * kLeastBytesOfSplit)
        break;
      ways.emplace_back(*this).split_k_ = split_k;
    }
    return ways;
  }

  AmpereWork work(const Tile& tile, const ir::Bindings& symbols) const {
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
            .multiprocessors = target().multiprocessors};
  }

  double cycles(const Tile& tile, const ir::Bindings& symbols) const {
    return predicted_cycles(work(tile, symbols), target());
  }

  Kernel kernel(const Tile& tile) const {
    KernelWriter writer(lowering_, std::string(ir::name_of(lowering_.node.primitive)));
    writer.multiplies_on_tensor_cores();
    std::string problem =
        fmt::format("template <class I>\nstruct Problem {{\nusing Left = {};\nusing Right = {};\nusing Sum = {};\n",
                    element_name(dtype_), element_name(lowering_.graph().dtype(lowering_.input(1))), sum_name(dtype_));
    problem += constants({{"kWarpsDown", tile.warps_down},
                          {"kWarpsAcross", tile.warps_across},
                          {"kBlocksDown", tile.blocks_down},
                          {"kRunsAcross", tile.runs_across},
                          {"kStages", stages(tile)},
                          {"kRowBytes", row_bytes_},
                          {"kStageBytes", stage_bytes(tile)},
                          {"kPrefetchedBytes", prefetched_bytes(tile)},
                          {"kTapsDeep", filter_.taps[kDeep]},
                          {"kTapsDown", filter_.taps[kDown]},
                          {"kTapsAcross", filter_.taps[kAcross] / shifts_},
                          {"kShifts", shifts_},
                          {"kHaloLines", halo_lines_},
                          {"kPadAcross", shifts_ > 1 ? filter_.pads[kAcross].constant() : 0},
                          {"kStepsOfTap", shifts_ > 1 ? steps_per_tap().constant() : 0},
                          {"kDilationDeep", filter_.dilations[kDeep]},
                          {"kDilationDown", filter_.dilations[kDown]},
                          {"kDilationAcross", filter_.dilations[kAcross]}});
    problem += flags({{"kTuring", is_turing()},
                      {"kVolta", !target().has(kMmaSync)},
                      {"kSplitsK", split_k_ > 1},
                      {"kHasBias", lowering_.node.anchor()->has_bias},
                      {"kHasLeftHook", left_map_ != nullptr},
                      {"kRightIsConstant", right_is_constant_},
                      {"kWholeRows", ir::is_multiple(view_.rows(), tile.rows())},
                      {"kWholeColumns", ir::is_multiple(view_.weight_columns(), tile.columns())},
                      {"kWholeSteps", ir::is_multiple(depth_, step_elements())}});
    for (const auto& [name, size] : {std::pair{"batches", view_.batches()},
                                     {"rows", view_.rows()},
                                     {"columns", view_.weight_columns()},
                                     {"steps", steps()},
                                     {"splits", splits(tile)}}) {
      problem += size_hook(writer, name, size);
    }
    if (split_k_ > 1) {
      problem += getter("void*", "partial_sums", writer.pointer(writer.operand(lowering_.node.outputs.back())));
      problem += getter("u32*", "tickets", writer.tickets());
    }
    if (shifts_ > 1) problem += size_hook(writer, "width", lowering_.graph().shape(lowering_.result()).back());
    problem += left_hooks(writer);
    problem += computing_hooks(writer);
    problem += moment_hooks(writer);
    problem += packed_ ? packed_->hooks(writer) : right_hooks(writer);
    problem += bias_hook(writer, false);
    problem += exact_sum_hooks(writer, {view_.rows(), std::bind_front(&GemmView::output, &view_),
                                        [&] { return right_factor(writer, false).tensor; }});
    problem += finish_hooks(writer, tile);
    writer.define(problem + "};\n");
    return writer.finish("ampere_gemm.cuh", "ampere_gemm<Problem<I>, I>(a);\n",
                         {tile_count(tile) * splits(tile), 32 * tile.warps(), shared_bytes(tile),
                          is_turing() ? std::min(resident(tile), 8 / tile.warps()) : resident(tile)},
                         detail((packed_                ? fmt::format(" from {} bits, ", packed_->bits())
                                 : left_map_ != nullptr ? " with a load hook, "
                                                        : ", ") +
                                name(tile)));
  }

 private:
  const Target& target() const { return lowering_.compilation.target; }
  bool is_turing() const { return !target().has(kAsyncCopy); }
  Expr steps() const { return steps_per_tap() * (taps() / shifts_); }
  int stage_bytes(const Tile& tile) const {
    if (!packed_) return (tile.rows() + halo_lines_ + shifts_ * tile.columns()) * row_bytes_;
    const std::int64_t right =
        tile.columns() * step_elements() * packed_->bits() / 8 + tile.columns() / 16 * packed_->record_bytes();
    return tile.rows() * row_bytes_ + static_cast<int>((right + 127) / 128 * 128);
  }
  int norm_bytes(const Tile& tile) const { return reads_moments() ? 16 * tile.rows() : 0; }
  int shared_bytes(const Tile& tile) const { return stages(tile) * stage_bytes(tile) + norm_bytes(tile); }
  int resident(const Tile& tile) const {
    // Unpacking takes further registers.
    return std::min(packed_ ? 8 / tile.warps() : tile.resident(), target().shared_bytes / (shared_bytes(tile) + 1024));
  }
  Expr tile_count(const Tile& tile) const {
    return view_.batches() * ir::ceil_div(view_.rows(), tile.rows()) *
           ir::ceil_div(view_.weight_columns(), tile.columns());
  }
  std::int64_t workspace_size() const {
    return lowering_.graph().shape(lowering_.node.outputs.back()).front().constant();
  }
  // At a larger shape, fewer blocks share a tile, so that their sums fit.
  Expr splits(const Tile& tile) const {
    if (split_k_ == 1) return 1;
    return max(min(min(Expr(workspace_size() / tile.area()) / max(tile_count(tile), 1), steps()), split_k_), 1);
  }
  int epilogue_bytes() const {
    const ir::Graph& graph = lowering_.graph();
    std::size_t bytes = size_of(lowering_.result_dtype());
    for (const ir::ValueId operand : std::span(lowering_.node.inputs).subspan(2))
      bytes += graph.shape(operand) == graph.shape(lowering_.result()) ? size_of(graph.dtype(operand)) : 0;
    return static_cast<int>(bytes);
  }
  // Of each column's weights. The blocks that run together must leave room in the L2 cache.
  std::int64_t prefetched_bytes(const Tile& tile) const {
    if (!right_is_constant_ || is_turing() || steps().bounds().high <= stages(tile)) return 0;
    const double columns = std::min<double>(lowering_.likely(view_.batches() * view_.weight_columns()) * split_k_,
                                            target().multiprocessors * resident(tile) * tile.columns());
    return static_cast<std::int64_t>(
        std::bit_floor(static_cast<std::uint64_t>(std::min(target().l2_bytes / 4 / columns, 16384.0))));
  }
  ir::Index batch_index(Code& code) const {
    return ir::unflatten(code.coordinate("batch", view_.batches()), view_.batch_shape());
  }

  static std::string place_hook(Code& code, const char* signature, const ir::Index& place) {
    std::vector<std::string> texts;
    for (const Expr& part : place) texts.push_back(code.index(part));
    return code.function(signature,
                         fmt::format("{{I({}), int({}), int({}), int({})}}", texts[0], texts[1], texts[2], texts[3]));
  }

  std::string left_hooks(KernelWriter& writer) const {
    const Operand input = writer.operand(lowering_.input(0));
    Code of_row(writer);
    Code of_step(writer);
    const Expr row = of_row.coordinate("row", view_.rows());
    const Expr step = of_step.coordinate("step", steps());
    // A halo's stage holds the pixels that lie under its results, for the first of its taps.
    Tap tap = tap_of(shifts_ == 1 ? step : step + step / steps_per_tap() * steps_per_tap() * (shifts_ - 1));
    if (shifts_ > 1) tap.shift[kAcross] = 0;
    ir::Index start{0, 0, 0, 0};
    ir::Index shift{tap.channel, tap.shift[kDeep], tap.shift[kDown], tap.shift[kAcross]};
    std::string inside = "true";
    if (left_) {
      start[0] = ir::dot(batch_index(of_row), left_->batch_strides) + row * left_->row_stride;
    } else {
      const ir::Shape shape = in_three_dimensions(lowering_.graph().shape(lowering_.input(0)), 1);
      const ir::Shape strides = in_three_dimensions(input.strides, 0);
      Window window = window_of(row);
      if (shifts_ > 1) window.corner[kAcross] += filter_.pads[kAcross];
      start[0] = batch_index(of_row).front() * depth_ + window.image * strides[0];
      for (std::size_t axis = 0; axis < kAxes; ++axis) {
        start[1 + axis] = window.corner[axis];
        start[0] += window.corner[axis] * strides[2 + axis];
        shift[0] += tap.shift[axis] * strides[2 + axis];
        inside += fmt::format(" && u32({}) < u32({})", "zyx"[axis], writer.scalar(shape[2 + axis]));
      }
    }
    std::string hooks = place_hook(of_row, "Place<I> locate_row(const Args& a, int batch, int row)", start);
    hooks += place_hook(of_step, "Place<I> locate_step(const Args& a, int step)", shift);
    hooks += of_step.function("int depth_from(const Args& a, int step)", of_step.index(depth_ - tap.channel));
    hooks += member("bool inside(const Args& a, int z, int y, int x)", "return " + inside + ";");
    return hooks + getter("const Left*", "left", left_map_ != nullptr ? "nullptr" : writer.pointer(input));
  }

  // The left factor's index of a row and a place in a step, which may lie in the padding.
  ir::Index left_index(const ir::Index& batch, const Expr& row, const Tap& tap, const Expr& place) const {
    if (lowering_.node.as<ir::Conv>() == nullptr) return view_.output(batch, row, tap.channel + place);
    const Window window = window_of(row);
    ir::Index index{window.image, batch.front() * depth_ + tap.channel + place};
    for (std::size_t axis = 2 + kAxes - lowering_.graph().shape(lowering_.input(0)).size(); axis < kAxes; ++axis)
      index.push_back(window.corner[axis] + tap.shift[axis]);
    return index;
  }

  std::string computing_hooks(KernelWriter& writer) const {
    const std::string watch = left_map_ != nullptr ? writer.watch_of_hook(*left_map_) : "";
    std::string hooks = getter("auto", "left_watch", watch.empty() ? "NoWatch{}" : watch);
    if (left_map_ == nullptr) return hooks;
    Code code(writer);
    const ir::Index first =
        left_index(batch_index(code), code.coordinate("row", view_.rows()), tap_of(code.coordinate("step", steps())),
                   code.coordinate("chunk", row_bytes_ / 16) * kRun);
    const std::size_t axis = lowering_.node.as<ir::Conv>() != nullptr ? 1 : first.size() - 1;
    const std::string chunk = compute_chunk(code, *left_map_, first, axis, !watch.empty());
    return hooks + "template <class Watch>\n" +
           code.function("Word<16> compute_left(const Args& a, Watch& watch, int batch, int row, int step, int chunk)",
                         chunk);
  }

  std::string right_hooks(KernelWriter& writer) const {
    const RightFactor right = right_factor(writer, false);
    Code code(writer);
    const Expr start = ir::dot(batch_index(code), right.layout.batch_strides);
    const std::string offset =
        code.index(start + code.coordinate("column", view_.weight_columns()) * right.layout.row_stride);
    return flags({{"kIsPacked", false}}) +
           code.function("I locate_column(const Args& a, int batch, int column)", offset) +
           getter("const Right*", "right", writer.pointer(right.tensor));
  }

  std::string finish_hooks(KernelWriter& writer, const Tile& tile) const {
    const int width = kRun / view_.sums_of_result();
    std::vector<std::string> given;
    given.reserve(kRun);
    for (int i = 0; i < width; ++i) given.push_back(fmt::format("x.at[{}]", i));
    const auto index_at = [&](Code& code) {
      return [&, batch = batch_index(code), row = code.coordinate("row", view_.rows())](const Expr& column) {
        return view_.output(batch, row, column);
      };
    };
    Code finish(writer);
    if (gives_moments()) finish.line("const bool is_inside = kWholeColumns || 8 * run < columns(a);");
    const auto computed_at = index_at(finish);
    std::vector<Point> points;
    for (const Expr& column : run_columns(finish, view_.columns(), width, tile.columns() / view_.sums_of_result()))
      points.push_back({computed_at(column)});
    const std::vector<std::string> values = finish_run(finish, points);

    Code put(writer);
    const auto stored_at = index_at(put);
    const Expr first = put.coordinate("run", ir::ceil_div(view_.columns(), width)) * width;
    std::vector<ir::Index> indices;
    indices.reserve(kRun);
    for (int i = 0; i < width; ++i) indices.push_back(stored_at(first + i));
    store_run(put, view_.columns(), first, indices, given);
    return finish.function(
               "auto finish(const Args& a, int batch, int row, int run, const Array<Sum, 8>& x, RowMoments& moments)",
               fmt::format("array_of({})", fmt::join(values, ", "))) +
           "template <class Run>\n" +
           put.function("void put(const Args& a, Watch& watch, int batch, int row, int run, const Run& x)");
  }

  std::optional<PackedFactor> packed_;
  const ir::Node* left_map_ = nullptr;
  int split_k_ = 1;
  int shifts_ = 1;
  int halo_lines_ = 0;
};

}  // namespace

std::vector<Tactic> ampere_gemm_tactics(const Lowering& lowering) {
  std::vector<Tactic> tactics;
  const auto add = [&](const std::shared_ptr<const AmpereGemm>& gemm, const Tile& tile) {
    tactics.push_back({gemm->name(tile), [=] { return gemm->kernel(tile); },
                       [=](const ir::Bindings& symbols) { return gemm->cycles(tile, symbols); },
                       [=, &hints = lowering.graph().hints] {
                         const AmpereWork work = gemm->work(tile, hints);
                         return with_features(work, kListFeatures);
                       }});
  };
  const AmpereGemm plain(lowering);
  std::vector<AmpereGemm> forms = plain.forms();
  std::ranges::move(plain.halo_forms(), std::back_inserter(forms));
  for (AmpereGemm& form : forms) {
    const auto gemm = std::make_shared<const AmpereGemm>(std::move(form));
    for (const Tile& tile : kTiles) {
      if (gemm->stages(tile) == 0 || !gemm->has_parts_for(tile.columns())) continue;
      add(gemm, tile);
      for (AmpereGemm& split : gemm->splits_of(tile)) add(std::make_shared<const AmpereGemm>(std::move(split)), tile);
    }
  }
  return tactics;
}

std::vector<ir::Type> split_k_workspace(const Compilation& compilation, const ir::Graph& graph,
                                        const ir::Node& anchor) {
  // No tile has fewer than 1024 sums, and each that is split takes a ticket.
  const std::int64_t most_sums = 2 * 1024 * compilation.tickets_of_node();
  const GemmView view(graph, anchor);
  const std::int64_t sums =
      graph.likely(view.batches() * ir::round_up(view.rows(), 32) * ir::round_up(view.weight_columns(), 64));
  const std::int64_t depth = graph.likely(ir::product(passes::summed_extents(graph, anchor)));
  const std::int64_t splits = std::min<std::int64_t>(
      depth * static_cast<std::int64_t>(size_of(graph.dtype(anchor.inputs[0]))) / kLeastBytesOfSplit, 12);
  if (compilation.target.has(kWgmma) || splits < 2 || sums == 0 || 2 * sums > most_sums ||
      (anchor.as<ir::MatMul>() != nullptr && expects_few_rows(compilation, graph, anchor)))
    return {};
  return {{DType::F32, {std::min(2 * splits * sums, most_sums)}}};
}

std::optional<Shortcut> hooked_gemm_shortcut(const Lowering& lowering, const ir::Node* left_map) {
  // A product that computes its factor much more often, or has a longer row, is no longer bound by memory.
  constexpr double kMostRepeats = 1.5;
  constexpr std::int64_t kMostColumns = 128;
  // A hook's loads are not pipelined. That costs a deeper product more than a trip through the L2 cache.
  constexpr std::int64_t kShallow = 64;
  const Target& target = lowering.compilation.target;
  const GemmView view(lowering.graph(), lowering.node);
  const ir::Shape& left = lowering.graph().shape(lowering.input(0));
  const std::size_t depth_axis = lowering.node.as<ir::Conv>() != nullptr ? 1 : left.size() - 1;
  const bool fills_gpu = lowering.likely(view.batches() * view.rows()) >= std::int64_t{64} * target.multiprocessors;
  const bool leaves_cache = 4 * passes::likely_count(lowering.graph(), left) >= target.l2_bytes;
  const auto* matmul = lowering.node.as<ir::MatMul>();
  if (left_map == nullptr || (matmul != nullptr && matmul->reads_moments) ||
      needs_exact_sums(lowering.graph(), lowering.node) || !fills_gpu ||
      (!leaves_cache && lowering.likely(left[depth_axis]) > kShallow) ||
      lowering.likely(view.weight_columns()) > kMostColumns ||
      !suits_chunk_hook(lowering, *left_map, static_cast<int>(depth_axis))) {
    return std::nullopt;
  }
  std::optional<std::pair<AmpereGemm, Tile>> best;
  double least = HUGE_VAL;
  for (const AmpereGemm& form : AmpereGemm(lowering, *left_map).forms()) {
    for (const Tile& tile : kTiles) {
      if (form.stages(tile) == 0 || !form.has_parts_for(tile.columns()) || form.repeats(tile) > kMostRepeats) continue;
      const double cycles = form.cycles(tile, lowering.graph().hints);
      if (cycles >= least) continue;
      least = cycles;
      best.emplace(form, tile);
    }
  }
  return best ? std::optional(Shortcut{best->first.kernel(best->second), 1, {{0, 1}}}) : std::nullopt;
}

Kernel ampere_packed_kernel(const Lowering& lowering, const PackedFactor& packed, std::int64_t rows) {
  const AmpereGemm gemm(lowering, packed);
  return gemm.kernel(std::ranges::min(kPackedTiles, {}, [&](const Tile& tile) {
    AmpereWork work = gemm.work(tile, lowering.graph().hints);
    work.rows = rows;
    return work.stages == 0 ? HUGE_VAL : predicted_cycles(work, lowering.compilation.target);
  }));
}

}  // namespace smelt::backends::cuda
