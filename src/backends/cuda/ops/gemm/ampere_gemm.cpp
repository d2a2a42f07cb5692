#include "backends/cuda/ops/gemm/ampere_gemm.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "backends/cuda/codegen/load_hook.hpp"
#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"
#include "base/fail.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kRun = 8;

// How ampere_gemm.cuh is instantiated.
struct Tile {
  int warps_down;
  int warps_across;
  int blocks_down;  // of 16 rows, for each warp
  int runs_across;  // of 32 columns

  int rows() const { return warps_down * blocks_down * 16; }
  int columns() const { return warps_across * runs_across * 32; }
  int warps() const { return warps_down * warps_across; }
  // The most blocks whose registers a multiprocessor holds.
  int resident() const {
    return std::max((blocks_down * runs_across > 4 ? 8 : blocks_down * runs_across > 2 ? 12 : 16) / warps(), 1);
  }
};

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

  // As many as fit beside the blocks that the registers allow, or beside fewer if that leaves too few. 0 if none do.
  int stages(const Tile& tile) const {
    // Longer rows would not leave Turing or a hook the registers in which they wait.
    if (is_turing() && stage_bytes(tile) > 2048 * 2 * tile.warps()) return 0;
    if (left_map_ != nullptr && tile.rows() * row_bytes_ > 2048 * tile.warps()) return 0;
    const int least = is_turing() || left_map_ != nullptr || steps().bounds().high <= 2 ? 2 : 3;
    for (int blocks = tile.resident(); blocks > 0; --blocks) {
      const int fit = (target().shared_bytes / blocks - 1024 - norm_bytes(tile)) / stage_bytes(tile);
      if (fit >= least) return least == 2 ? 2 : std::min(fit, tile.rows() * tile.columns() > 4096 ? 4 : 6);
    }
    return 0;
  }

  std::string name(const Tile& tile) const {
    return fmt::format("{}x{}, {} stages of {} bytes", tile.rows(), tile.columns(), stages(tile), row_bytes_);
  }

  // For each multiprocessor and cycle. The rates of products and loads are those that large layers reach on 8 of
  // Hopper's.
  double cycles(const Tile& tile, const ir::Bindings& symbols, std::optional<std::int64_t> rows = {}) const {
    constexpr double kProductCycles = 2.5;  // for 16 x 8 x 32 bytes
    constexpr double kSharedRate = 128;
    constexpr double kLoadRate = 34;
    constexpr double kLatency = 700;
    const auto real = [&](const Expr& size) { return std::max(static_cast<double>(ir::evaluate(size, symbols)), 1.0); };
    const double each = std::ceil(real(blocks(tile, rows ? Expr(*rows) : view_.rows())) / target().multiprocessors);
    const double together = std::min<double>(each, resident(tile));
    const double depth = row_bytes_ / 32.0;
    const double products = tile.rows() / 16.0 * tile.columns() / 8 * depth * kProductCycles;
    const double reads = tile.warps() * (tile.blocks_down + 2 * tile.runs_across) * depth * 512;
    const double busy = std::max({products, (reads + stage_bytes(tile)) / kSharedRate, stage_bytes(tile) / kLoadRate});
    // What one block waits for, the others beside it fill.
    const double step = std::max(busy + 60 / together, kLatency / ((stages(tile) - 1) * together));
    const double epilogue = tile.rows() * tile.columns() / 128.0 * (6 + epilogue_cost());
    return each * (real(steps()) * step + (epilogue + 2 * kLatency) / together);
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
                          {"kTapsDeep", filter_.taps[kDeep]},
                          {"kTapsDown", filter_.taps[kDown]},
                          {"kTapsAcross", filter_.taps[kAcross]},
                          {"kDilationDeep", filter_.dilations[kDeep]},
                          {"kDilationDown", filter_.dilations[kDown]},
                          {"kDilationAcross", filter_.dilations[kAcross]}});
    problem += flags({{"kTuring", is_turing()},
                      {"kVolta", !target().has(kMmaSync)},
                      {"kHasBias", lowering_.node.anchor()->has_bias},
                      {"kHasLeftHook", left_map_ != nullptr},
                      {"kRightIsConstant", right_is_constant_},
                      {"kWholeRows", ir::is_multiple(view_.rows(), tile.rows())},
                      {"kWholeColumns", ir::is_multiple(view_.weight_columns(), tile.columns())},
                      {"kWholeSteps", ir::is_multiple(depth_, step_elements())}});
    for (const auto& [name, size] : {std::pair{"batches", view_.batches()},
                                     {"rows", view_.rows()},
                                     {"columns", view_.weight_columns()},
                                     {"steps", steps()}}) {
      problem += size_hook(writer, name, size);
    }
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
                         {blocks(tile, view_.rows()), 32 * tile.warps(), shared_bytes(tile),
                          is_turing() ? std::min(resident(tile), 8 / tile.warps()) : resident(tile)},
                         detail((packed_                ? fmt::format(" from {} bits, ", packed_->bits())
                                 : left_map_ != nullptr ? " with a load hook, "
                                                        : ", ") +
                                name(tile)));
  }

 private:
  const Target& target() const { return lowering_.compilation.target; }
  bool is_turing() const { return !target().has(kAsyncCopy); }
  Expr steps() const { return steps_per_tap() * taps(); }
  int stage_bytes(const Tile& tile) const {
    if (!packed_) return (tile.rows() + tile.columns()) * row_bytes_;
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
  Expr blocks(const Tile& tile, const Expr& rows) const {
    return view_.batches() * ir::ceil_div(rows, tile.rows()) * ir::ceil_div(view_.weight_columns(), tile.columns());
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
    const Tap tap = tap_of(of_step.coordinate("step", steps()));
    ir::Index start{0, 0, 0, 0};
    ir::Index shift{tap.channel, tap.shift[kDeep], tap.shift[kDown], tap.shift[kAcross]};
    std::string inside = "true";
    if (left_) {
      start[0] = ir::dot(batch_index(of_row), left_->batch_strides) + row * left_->row_stride;
    } else {
      const ir::Shape shape = in_three_dimensions(lowering_.graph().shape(lowering_.input(0)), 1);
      const ir::Shape strides = in_three_dimensions(input.strides, 0);
      const Window window = window_of(row);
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
};

}  // namespace

std::vector<Tactic> ampere_gemm_tactics(const Lowering& lowering) {
  std::vector<Tactic> tactics;
  for (AmpereGemm& form : AmpereGemm(lowering).forms()) {
    const auto gemm = std::make_shared<const AmpereGemm>(std::move(form));
    for (const Tile& tile : kTiles) {
      if (gemm->stages(tile) == 0 || !gemm->has_parts_for(tile.columns())) continue;
      tactics.push_back({gemm->name(tile), [=] { return gemm->kernel(tile); },
                         [=](const ir::Bindings& symbols) { return gemm->cycles(tile, symbols); }});
    }
  }
  return tactics;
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

std::optional<Shortcut> packed_gemm_shortcut(const Lowering& lowering, const PackedFactor& packed, const Expr& taken) {
  // With more rows, or with too few columns to fill the GPU, `wgmma` repays unpacking a layer's weights to memory.
  constexpr std::int64_t kMostRowsBesideWgmma = 192;
  constexpr std::int64_t kUsualPromptRows = 256;
  const Target& target = lowering.compilation.target;
  const DType dtype = lowering.graph().dtype(lowering.input(0));
  if (lowering.node.as<ir::MatMul>() == nullptr || !target.has(kAsyncCopy) || !is_float(dtype) || size_of(dtype) == 1 ||
      !packed.fits(dtype)) {
    return std::nullopt;
  }
  const GemmView view(lowering.graph(), lowering.node);
  if (target.has(kWgmma) &&
      view.columns().constant() < std::int64_t{kPackedTiles.back().columns()} * target.multiprocessors)
    return std::nullopt;
  const Expr rows = view.rows();
  const Expr applies = (target.has(kWgmma) ? ir::is_non_negative(kMostRowsBesideWgmma - rows) : Expr(1)) - taken;
  if (applies == 0) return std::nullopt;
  const std::int64_t usual = target.has(kWgmma) ? kMostRowsBesideWgmma * 2 / 3 : kUsualPromptRows;
  const std::int64_t planned = lowering.likely(applies) != 0 ? lowering.likely(rows) : usual;
  const AmpereGemm gemm(lowering, packed);
  const Tile best = std::ranges::min(kPackedTiles, {}, [&](const Tile& tile) {
    return gemm.stages(tile) == 0 ? HUGE_VAL : gemm.cycles(tile, lowering.graph().hints, planned);
  });
  return Shortcut{gemm.kernel(best), applies, {{1, applies}}};
}

}  // namespace smelt::backends::cuda
