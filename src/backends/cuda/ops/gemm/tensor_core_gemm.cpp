#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>

#include <utility>

#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "base/fail.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

bool reads_pixels_in_place(const ir::Graph& graph, const ir::Node& node) {
  const auto& conv = std::get<ir::Conv>(node.primitive);
  for (std::size_t axis = 0; axis < conv.strides.size(); ++axis) {
    if (graph.shape(node.inputs[1])[axis + 2] != 1 || conv.strides[axis] != 1 || conv.pads[axis] != 0 ||
        graph.shape(node.inputs[0])[axis + 2] != graph.shape(node.outputs.front())[axis + 2]) {
      return false;
    }
  }
  return true;
}

// For each instruction, whether it follows from a row's moments, and from nothing else but constants.
std::vector<bool> find_of_row(const ir::Body& body) {
  std::vector<bool> of_row;
  const auto is_of_row = [&](int id) -> bool { return of_row[static_cast<std::size_t>(id)]; };
  const auto is_known = [&](int id) { return is_of_row(id) || body[id].op == ir::Op::Constant; };
  for (const ir::Instruction& x : body.instructions) {
    of_row.push_back(x.op == ir::Op::Accumulator
                         ? x.operand >= static_cast<int>(ir::Accumulated::RowSum)
                         : std::ranges::any_of(x.args, is_of_row) && std::ranges::all_of(x.args, is_known));
  }
  return of_row;
}

// All the others of a row lead to it. It is worked out once, where the compiler would take a root for each column.
int norm_factor_in(const ir::Body& body) {
  const std::vector<bool> of_row = find_of_row(body);
  return static_cast<int>(of_row.rend() - std::find(of_row.rbegin(), of_row.rend(), true)) - 1;
}

std::optional<int> interleaving(bool wanted, int axis) { return wanted ? std::optional(axis) : std::nullopt; }

}  // namespace

TensorCoreGemm::TensorCoreGemm(const Lowering& lowering)
    : lowering_(lowering),
      view_(lowering.graph(), lowering.node),
      dtype_(lowering.graph().dtype(lowering.input(0))),
      right_is_constant_(lowering.graph().constant(lowering.input(1)) != nullptr) {
  const ir::Graph& graph = lowering.graph();
  const auto* conv = lowering.node.as<ir::Conv>();
  depth_ = conv != nullptr ? graph.shape(lowering.input(1))[1] : graph.shape(lowering.input(0)).back();
  if (conv != nullptr) describe_filter(*conv);
  if (conv == nullptr || reads_pixels_in_place(graph, lowering.node)) {
    left_ = view_.as_matrices(lowering.schedule.layout(lowering.input(0)), depth_, dtype_);
  }
}

void TensorCoreGemm::describe_filter(const ir::Conv& conv) {
  const ir::Graph& graph = lowering_.graph();
  const std::size_t first = kAxes - conv.strides.size();
  for (std::size_t axis = 0; axis < conv.strides.size(); ++axis) {
    filter_.taps[first + axis] = graph.shape(lowering_.input(1))[axis + 2].constant();
    filter_.strides[first + axis] = conv.strides[axis];
    filter_.dilations[first + axis] = conv.dilations[axis];
    filter_.pads[first + axis] = conv.pads[axis];
  }
}

// With few channels and no padding, a whole row of the filter is one run in memory.
void TensorCoreGemm::merge_taps() {
  const ir::Graph& graph = lowering_.graph();
  const auto* conv = lowering_.node.as<ir::Conv>();
  if (conv == nullptr || !right_is_constant_) return;
  const Expr reach = (graph.shape(lowering_.result()).back() - 1) * filter_.strides[kAcross] + filter_.taps[kAcross];
  if (conv->groups == 1 && filter_.dilations[kAcross] == 1 && filter_.pads[kAcross] == 0 &&
      depth_.constant() < step_elements() && lowering_.schedule.layout(lowering_.input(0)).strides.back() == depth_ &&
      ir::provably_non_negative(graph.shape(lowering_.input(0)).back() - reach)) {
    filter_.merged_taps = std::exchange(filter_.taps[kAcross], 1);
    depth_ *= filter_.merged_taps;
  }
}

// The longest row that the depth fills, and each shorter one that needs less padding. A group's rows must not run
// into the next group's channels.
std::vector<int> TensorCoreGemm::row_widths() const {
  if (!depth_.is_constant()) return {128};
  const auto* conv = lowering_.node.as<ir::Conv>();
  const std::int64_t bytes = depth_.constant() * static_cast<std::int64_t>(size_of(dtype_));
  const auto padded = [&](int width) { return (bytes + width - 1) / width * width; };
  const bool must_fill_steps = conv != nullptr && (conv->groups > 1 || !right_is_constant_);
  std::vector<int> widths;
  for (const int width : {128, 64, 32}) {
    if (width > 32 && (2 * bytes <= width || (must_fill_steps && bytes % width != 0))) continue;
    if (widths.empty() || 6 * padded(width) <= 5 * padded(widths.back())) widths.push_back(width);
  }
  return widths;
}

ir::Shape TensorCoreGemm::in_three_dimensions(ir::Shape shape, const Expr& filler) {
  shape.insert(shape.begin() + 2, 2 + kAxes - shape.size(), filler);
  return shape;
}

TensorCoreGemm::Window TensorCoreGemm::window_of(const Expr& row) const {
  ir::Shape pixels = in_three_dimensions(lowering_.graph().shape(lowering_.result()), 1);
  pixels.erase(pixels.begin() + 1);
  const ir::Index pixel = ir::unflatten(row, pixels);
  Window window{pixel[0]};
  for (std::size_t axis = 0; axis < kAxes; ++axis)
    window.corner.push_back(pixel[axis + 1] * filter_.strides[axis] - filter_.pads[axis]);
  return window;
}

TensorCoreGemm::Tap TensorCoreGemm::tap_of(const Expr& step) const {
  ir::Shape counts = ir::to_shape(filter_.taps);
  counts.push_back(steps_per_tap());
  const ir::Index digits = ir::unflatten(step, counts);
  Tap tap{digits.back() * step_elements()};
  for (std::size_t axis = 0; axis < kAxes; ++axis) tap.shift.push_back(digits[axis] * filter_.dilations[axis]);
  return tap;
}

TensorCoreGemm::RightFactor TensorCoreGemm::right_factor(KernelWriter& writer, bool interleaved) const {
  const ir::ValueId value = lowering_.input(1);
  const ir::Shape& shape = lowering_.graph().shape(value);
  const DType dtype = lowering_.graph().dtype(value);
  const Expr columns = ir::round_up(view_.weight_columns(), interleaved ? 16 : 1);
  Expr depth = depth_;
  Operand right;
  MatrixLayout layout;
  if (lowering_.node.as<ir::Conv>() != nullptr) {
    // Each output channel's weights form one row, with each tap's padded to whole steps.
    const Expr tap = steps_per_tap() * step_elements();
    depth = tap * taps();
    const Expr line = tap * filter_.taps[kAcross];
    ir::Shape strides{depth, 1, line * filter_.taps[kDown], line, filter_.merged_taps > 1 ? shape[1] : tap};
    strides.erase(strides.begin() + 2, strides.end() - (std::ssize(shape) - 2));
    right = !right_is_constant_ ? writer.operand(value)
                                : writer.repacked(value, dtype, strides, view_.batches() * columns * depth,
                                                  interleaving(interleaved, 0));
    layout = {depth, {columns * depth}};
  } else {
    if (right_is_constant_) {
      schedule::AxisOrder order = schedule::row_major(static_cast<int>(shape.size()));
      std::swap(order[order.size() - 2], order.back());
      right = writer.repacked(value, dtype, schedule::strides_in_order(shape, order, step_elements()),
                              view_.batches() * columns * ir::round_up(depth, step_elements()),
                              interleaving(interleaved, static_cast<int>(shape.size()) - 1));
    } else {
      right = writer.operand(value);
    }
    layout = {right.strides.back(), {right.strides.begin(), right.strides.end() - 2}};
  }
  return {right, layout, columns, depth};
}

Operand TensorCoreGemm::padded_vectors(KernelWriter& writer, ir::ValueId value, bool interleaved) const {
  constexpr int kWidestTile = 256;
  // A folded norm's bias has a second row, with each column's sum of weights.
  const int rank = lowering_.graph().type(value).rank();
  const Expr pitch = lowering_.graph().shape(value).back() + kWidestTile;
  return writer.repacked(value, DType::F32, rank == 1 ? ir::Shape{1} : ir::Shape{pitch, 1}, pitch * rank,
                         interleaving(interleaved, rank - 1));
}

std::string TensorCoreGemm::bias_hook(KernelWriter& writer, bool interleaved) const {
  if (!lowering_.node.anchor()->has_bias) return "";
  const Operand padded = padded_vectors(writer, lowering_.input(2), interleaved);
  const std::string of_batch = writer.scalar(lowering_.node.as<ir::Conv>() != nullptr ? view_.columns() : 0);
  return member("const float* bias(const Args& a, int batch, int row)",
                fmt::format("return {} + batch * {} + row * {};", writer.pointer(padded), of_batch,
                            padded.strides.front().constant()));
}

bool TensorCoreGemm::reads_moments() const {
  const auto* matmul = lowering_.node.as<ir::MatMul>();
  return matmul != nullptr && matmul->reads_moments;
}

bool TensorCoreGemm::norms_residual() const {
  return reads_moments() && lowering_.node.as<ir::MatMul>()->norms_residual;
}

bool TensorCoreGemm::can_be_link() const {
  const bool has_plain_result = !gives_moments() && !gives_statistics() && view_.sums_of_result() == 1;
  return right_is_constant_ && size_of(dtype_) == 2 && view_.batches() == 1 && view_.rows() != 0 &&
         view_.columns().is_constant() && has_plain_result && !reads_moments();
}

// A sum that is worked out again reads its terms from memory.
bool TensorCoreGemm::can_read_from_chip() const {
  return left_ && !needs_exact_sums(lowering_.graph(), lowering_.node);
}

int TensorCoreGemm::epilogue_cost() const {
  ir::Body body = *lowering_.node.body();
  const std::vector<bool> of_row = find_of_row(body);
  for (std::size_t id = 0; id < of_row.size(); ++id) {
    if (of_row[id]) body.instructions[id] = {};
  }
  constexpr int kCostOfStatistics = 4;
  return passes::arithmetic_cost(body) / view_.sums_of_result() + (gives_statistics() ? kCostOfStatistics : 0);
}

std::string TensorCoreGemm::factor_hook(KernelWriter& writer) const {
  const ir::Body& body = *lowering_.node.body();
  Code code(writer);
  std::array<Point, 1> row{};
  give_accumulators(body, row.front(), std::array<std::string, 5>{"", "", "", "given.sum", "given.squares"});
  const std::string factor = BodyEmitter(code).evaluate(norm_factor_in(body), row).front();
  return constants({{"kNormLength", (norms_residual() ? view_.columns() : depth_).constant()}}) +
         code.function("float norm_factor(const Moments& given)", factor);
}

bool TensorCoreGemm::has_parts_for(int tile_columns) const {
  return !gives_moments() || ir::ceil_div(view_.columns(), tile_columns).constant() <=
                                 lowering_.graph().shape(lowering_.node.outputs[1])[1].constant();
}

std::string TensorCoreGemm::statistics_hooks(KernelWriter& writer) const {
  if (!gives_statistics()) return constants({{"kImageParts", 0}});
  const ir::Shape& images = lowering_.graph().shape(lowering_.result());
  const ir::Shape& table = lowering_.graph().shape(lowering_.node.outputs[1]);
  return constants({{"kImageParts", table[2].constant()},
                    {"kJoinedChannels", table[1] == images[1] ? 1 : 2},
                    {"kImagePixels", ir::product({images.begin() + 2, images.end()}).constant()}}) +
         getter("float*", "strip_moments", writer.pointer(writer.operand(lowering_.node.outputs[1])));
}

std::string TensorCoreGemm::moment_hooks(KernelWriter& writer, const std::string& source_row) const {
  const auto hook = [&](const char* constant, const char* name, bool exists, ir::ValueId value) {
    if (!exists) return constants({{constant, 0}});
    return constants({{constant, lowering_.graph().shape(value)[1].constant()}}) +
           getter("float*", name, writer.pointer(writer.operand(value)));
  };
  std::string hooks = hook("kGivenParts", "given_moments", reads_moments(), lowering_.node.inputs.back());
  hooks += hook("kMadeParts", "made_moments", gives_moments(), lowering_.node.outputs[gives_moments() ? 1 : 0]);
  hooks += statistics_hooks(writer);
  hooks += flags({{"kHasBiasOfNorm", reads_moments() && !norms_residual() && lowering_.node.anchor()->has_bias}});
  if (!reads_moments()) return hooks;
  return hooks + member("i64 source_row(const Args& a, int row)", source_row) + factor_hook(writer);
}

std::vector<std::string> TensorCoreGemm::finish_run(Code& code, std::vector<Point>& points,
                                                    bool stages_residual) const {
  const ir::Body& body = *lowering_.node.body();
  if (stages_residual)
    code.line(
        fmt::format("const auto r = unpack<{}>(residual);", element_name(lowering_.graph().dtype(residual_->source))));
  const auto sum = [&](std::size_t place) { return fmt::format("{}(x.at[{}])", register_name(dtype_), place); };
  std::vector<std::string> values;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const std::size_t own = i * static_cast<std::size_t>(view_.sums_of_result());
    values.push_back(sum(own));
    give_accumulators(body, points[i], std::array<std::string, 5>{sum(own), sum(own ^ 1U), "moments.mean"});
    if (reads_moments()) points[i].values[norm_factor_in(body)] = "moments.factor";
    if (stages_residual) points[i].values[residual_->instruction] = fmt::format("r.at[{}]", i);
  }
  if (!body.empty()) values = BodyEmitter(code).result(points);
  const std::string stored =
      fmt::format("unpack<{0}>(pack<{0}>({1}))", element_name(lowering_.result_dtype()), fmt::join(values, ", "));
  if (gives_moments()) code.line("moments.made.add(" + stored + ", is_inside);");
  if (gives_statistics()) code.line("moments.keep(" + stored + ");");
  return values;
}

std::string TensorCoreGemm::detail(const std::string& tactic) const {
  const auto* matmul = lowering_.node.as<ir::MatMul>();
  const bool is_crossed = matmul != nullptr && matmul->pairing == ir::MatMul::Pairing::Crossed;
  return fmt::format("{} depth {}x{} in {}{}{}{}{}", describe(lowering_.graph(), lowering_.result()), taps(),
                     ir::to_string(depth_), dtype_ == DType::F32 ? "tf32" : name_of(dtype_),
                     view_.sums_of_result() > 1 ? " with a gate"
                     : is_crossed               ? " with a rotation"
                                                : "",
                     norms_residual()  ? " with a residual's norm"
                     : reads_moments() ? " with a norm"
                                       : "",
                     gives_moments()      ? " with moments"
                     : gives_statistics() ? " with statistics"
                                          : "",
                     tactic);
}

}  // namespace smelt::backends::cuda
