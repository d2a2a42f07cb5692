// What ampere_gemm.cuh is told about a product.
#include <fmt/ranges.h>

#include "backends/cuda/codegen/load_hook.hpp"
#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/ops/ampere/ampere_gemm.hpp"
#include "backends/cuda/ops/gemm/exact_sums.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kRun = 8;

std::string place_hook(Code& code, const char* signature, const ir::Index& place) {
  std::vector<std::string> texts;
  for (const Expr& part : place) texts.push_back(code.index(part));
  return code.function(signature,
                       fmt::format("{{I({}), int({}), int({}), int({})}}", texts[0], texts[1], texts[2], texts[3]));
}

std::string divisor_hook(KernelWriter& writer, const char* name, const Expr& size) {
  return getter("auto", name, writer.divisor(size, "int"));
}

}  // namespace

void AmpereGemm::define(KernelWriter& writer, const AmpereTile& tile, const std::string& name) const {
  writer.multiplies_on_tensor_cores();
  std::string problem =
      fmt::format("template <class I>\nstruct {} {{\nusing Left = {};\nusing Right = {};\nusing Sum = {};\n", name,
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
                        {"kTapsAcross", filter_.taps[kAcross] / shifts_},
                        {"kShifts", shifts_},
                        {"kHaloLines", halo_lines_},
                        {"kPadAcross", shifts_ > 1 ? filter_.pads[kAcross].constant() : 0},
                        {"kLeftAt", link.left_at},
                        {"kResultAt", link.result_at},
                        {"kNextRowBytes", link.next_row_bytes},
                        {"kDilationDeep", filter_.dilations[kDeep]},
                        {"kDilationDown", filter_.dilations[kDown]},
                        {"kDilationAcross", filter_.dilations[kAcross]}});
  problem += flags({{"kTuring", is_turing()},
                    {"kVolta", !target().has(kMmaSync)},
                    {"kSplitsK", split_k_ > 1},
                    {"kLeftIsOnChip", link.left_is_on_chip},
                    {"kLeftIsMatrix", left_.has_value()},
                    {"kHasBias", lowering_.node.anchor()->has_bias},
                    {"kHasLeftHook", left_map_ != nullptr},
                    {"kRightIsConstant", right_is_constant_},
                    {"kWholeRuns", ir::is_multiple(view_.weight_columns(), kRun)}});
  problem += writer.at_most("kEarlySteps", early_steps(tile));
  for (const auto& [flag, holds] :
       {std::pair{"kStagesHoldAll", !refills_stages(tile)},
        {"kRightStaysInL1", right_stays_in_l1(tile)},
        {"kWholeRows", ir::is_multiple(view_.rows(), tile.rows())},
        {"kWholeColumns", ir::is_multiple(view_.weight_columns(), tile.columns())},
        {"kWholeChunks", ir::is_multiple(depth_ * static_cast<std::int64_t>(size_of(dtype_)), 16)},
        {"kWholeSteps", ir::is_multiple(depth_, step_elements())}}) {
    problem += writer.at_most(flag, holds ? 1 : 0);
  }
  for (const auto& [hook, size] : {std::pair{"batches", view_.batches()},
                                   {"rows", view_.rows()},
                                   {"columns", view_.weight_columns()},
                                   {"steps", steps()},
                                   {"splits", splits(tile)},
                                   {"prefetched_bytes", prefetched_bytes(tile)}}) {
    problem += size_hook(writer, hook, size);
  }
  problem += divisor_hook(writer, "tiles_across", ir::ceil_div(view_.weight_columns(), tile.columns()));
  if (split_k_ > 1) {
    problem += getter("void*", "partial_sums", writer.pointer(writer.operand(lowering_.node.outputs.back())));
    problem += getter("u32*", "tickets", writer.tickets());
  }
  if (shifts_ > 1) problem += divisor_hook(writer, "width", lowering_.graph().shape(lowering_.result()).back());
  problem += step_hooks(writer);
  problem += left_hooks(writer);
  problem += computing_hooks(writer);
  problem += moment_hooks(writer);
  problem += packed_ ? packed_->hooks(writer) : right_hooks(writer);
  problem += bias_hook(writer, false);
  problem += exact_sum_hooks(writer, {view_.rows(), std::bind_front(&GemmView::output, &view_),
                                      [&] { return right_factor(writer, false).tensor; }});
  problem += residual_hooks(writer, tile);
  problem += finish_hooks(writer, tile);
  problem += store_hooks(writer);
  writer.define(problem + "};\n");
}

ir::Index AmpereGemm::batch_index(Code& code) const {
  return ir::unflatten(code.coordinate("batch", view_.batches()), view_.batch_shape());
}

// The text is the same for any count of steps in a tap, so that layers of any depth can share it.
std::string AmpereGemm::step_hooks(KernelWriter& writer) const {
  Code code(writer);
  code.line(taps() > shifts_ ? "const int tap = plain_div(step, steps_of_tap(a));" : "const int tap = 0;");
  code.line("const int channel = (step - tap * steps_of_tap(a)) * int(kRowBytes / sizeof(Left));");
  const std::string depth_from =
      code.function("int depth_from(const Args& a, int step)", writer.scalar(depth_) + " - channel");
  const std::string hooks = divisor_hook(writer, "steps_of_tap", steps_per_tap()) + depth_from;
  // A halo's stage holds the pixels that lie under its results, for the first of its taps.
  const ir::Shape counts{filter_.taps[kDeep], filter_.taps[kDown], filter_.taps[kAcross] / shifts_};
  const ir::Index tap = ir::unflatten(code.coordinate("tap", taps() / shifts_), counts);
  const ir::Shape strides =
      left_ ? ir::Shape(2 + kAxes, 0) : in_three_dimensions(writer.operand(lowering_.input(0)).strides, 0);
  ir::Index shift{code.coordinate("channel", ir::round_up(depth_, step_elements()))};
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    shift.push_back(tap[axis] * filter_.dilations[axis]);
    shift[0] += shift.back() * strides[2 + axis];
  }
  return hooks + place_hook(code, "Place<I> locate_step(const Args& a, int step)", shift);
}

std::string AmpereGemm::left_hooks(KernelWriter& writer) const {
  const Operand input = writer.operand(lowering_.input(0));
  Code of_row(writer);
  const Expr row = of_row.coordinate("row", view_.rows());
  ir::Index start{0, 0, 0, 0};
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
      inside += fmt::format(" && u32({}) < u32({})", "zyx"[axis], writer.scalar(shape[2 + axis]));
    }
  }
  std::string hooks = place_hook(of_row, "Place<I> locate_row(const Args& a, int batch, int row)", start);
  hooks += getter("I", "row_stride", writer.scalar(left_ ? left_->row_stride : input.strides.back()));
  hooks += member("bool inside(const Args& a, int z, int y, int x)", "return " + inside + ";");
  return hooks + getter("const Left*", "left", left_map_ != nullptr ? "nullptr" : writer.pointer(input));
}

// The left factor's index of a row and a place in a step, which may lie in the padding.
ir::Index AmpereGemm::left_index(const ir::Index& batch, const Expr& row, const Tap& tap, const Expr& place) const {
  if (lowering_.node.as<ir::Conv>() == nullptr) return view_.output(batch, row, tap.channel + place);
  const Window window = window_of(row);
  ir::Index index{window.image, batch.front() * depth_ + tap.channel + place};
  for (std::size_t axis = 2 + kAxes - lowering_.graph().shape(lowering_.input(0)).size(); axis < kAxes; ++axis)
    index.push_back(window.corner[axis] + tap.shift[axis]);
  return index;
}

std::string AmpereGemm::computing_hooks(KernelWriter& writer) const {
  const std::string watch = left_map_ != nullptr ? writer.watch_of(*left_map_) : "";
  std::string hooks = getter("auto", "left_watch", watch.empty() ? "NoWatch{}" : watch);
  if (left_map_ == nullptr) return hooks;
  Code code(writer);
  const Expr place = code.coordinate("chunk", row_bytes_ / 16) * kRun;
  const Tap tap = tap_of(code.coordinate("step", steps()));
  const Expr row = code.coordinate("row", view_.rows());
  const ir::Index first = left_index(batch_index(code), row, tap, place);
  const std::size_t axis = lowering_.node.as<ir::Conv>() != nullptr ? 1 : first.size() - 1;
  const std::string chunk = compute_chunk(code, *left_map_, first, axis, !watch.empty());
  return hooks + "template <class Watch>\n" +
         code.function("Word<16> compute_left(const Args& a, Watch& watch, int batch, int row, int step, int chunk)",
                       chunk);
}

std::string AmpereGemm::right_hooks(KernelWriter& writer) const {
  const RightFactor right = right_factor(writer, false);
  Code code(writer);
  const Expr start = ir::dot(batch_index(code), right.layout.batch_strides);
  const std::string offset =
      code.index(start + code.coordinate("column", view_.weight_columns()) * right.layout.row_stride);
  return flags({{"kIsPacked", false}}) +
         code.function("I locate_column(const Args& a, int batch, int column)", offset) +
         getter("const Right*", "right", writer.pointer(right.tensor));
}

// `name` gives the address of an element, which may lie past the edge.
std::string AmpereGemm::matrix_hooks(KernelWriter& writer, const std::string& name, const schedule::Layout& layout,
                                     const MatrixLayout& matrices) const {
  const std::string stride = writer.scalar(matrices.row_stride);
  Code code(writer);
  const std::string start = code.index(ir::dot(batch_index(code), matrices.batch_strides));
  return getter("I", name + "_stride", stride) +
         code.function(
             fmt::format("auto {}(const Args& a, int batch, int row, int column)", name),
             fmt::format("{} + ({} + I(row) * {} + column)", writer.pointer(writer.operand(layout)), start, stride));
}

std::string AmpereGemm::residual_hooks(KernelWriter& writer, const AmpereTile& tile) const {
  const std::string flag = flags({{"kHasResidual", stages_residual(tile)}});
  if (!residual_ || !stages_residual(tile)) return flag + "using Residual = f16;\n";
  return flag + fmt::format("using Residual = {};\n", element_name(lowering_.graph().dtype(residual_->source))) +
         matrix_hooks(writer, "residual", residual_->layout, residual_->matrices);
}

std::string AmpereGemm::finish_hooks(KernelWriter& writer, const AmpereTile& tile) const {
  const int width = kRun / view_.sums_of_result();
  Code finish(writer);
  if (gives_moments()) finish.line("const bool is_inside = kWholeColumns || 8 * run < columns(a);");
  finish.line(fmt::format("if (!kWholeColumns) run = min(run, int({}));",
                          writer.scalar(ir::ceil_div(view_.columns(), width) - 1)));
  const ir::Index batch = batch_index(finish);
  const Expr row = finish.coordinate("row", view_.rows());
  std::vector<Point> points;
  for (const Expr& column : run_columns(finish, view_.columns(), width, 1))
    points.push_back({view_.output(batch, row, column)});
  const std::vector<std::string> values = finish_run(finish, points, stages_residual(tile));
  const auto loads = std::ranges::count(lowering_.node.body()->instructions, ir::Op::Load, &ir::Instruction::op);
  return flags({{"kFinishLoads", loads > (stages_residual(tile) ? 1 : 0)}}) +
         fmt::format("using Result = {};\n", element_name(lowering_.result_dtype())) + writer.watch_hook() +
         finish.function(
             "auto finish(const Args& a, int batch, int row, int run, const Array<Sum, 8>& x, "
             "Word<8 * sizeof(Residual)> residual, RowMoments& moments)",
             fmt::format("array_of({})", fmt::join(values, ", ")));
}

std::string AmpereGemm::store_hooks(KernelWriter& writer) const {
  const int width = kRun / view_.sums_of_result();
  const schedule::Layout& layout = lowering_.schedule.layout(lowering_.result());
  const std::size_t run_bytes = static_cast<std::size_t>(width) * size_of(lowering_.result_dtype());
  if (link.stores_result && (run_bytes == 8 || run_bytes == 16) && ir::is_multiple(view_.columns(), width)) {
    if (const auto matrices = view_.as_matrices(layout, view_.columns(), lowering_.result_dtype()))
      return flags({{"kResultIsMatrix", true}}) + matrix_hooks(writer, "result", layout, *matrices);
  }
  Code code(writer);
  const ir::Index batch = batch_index(code);
  const Expr row = code.coordinate("row", view_.rows());
  const Expr first = code.coordinate("run", ir::ceil_div(view_.columns(), width)) * width;
  std::vector<ir::Index> indices;
  std::vector<std::string> values;
  for (int i = 0; i < width; ++i) {
    indices.push_back(view_.output(batch, row, first + i));
    values.push_back(fmt::format("x.at[{}]", i));
  }
  if (link.stores_result) store_run(code, view_.columns(), first, indices, values);
  return flags({{"kResultIsMatrix", false}}) + "template <class Run>\n" +
         code.function("void put(const Args& a, NoWatch watch, int batch, int row, int run, const Run& x)");
}

}  // namespace smelt::backends::cuda
