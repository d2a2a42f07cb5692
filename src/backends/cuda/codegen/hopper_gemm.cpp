#include "backends/cuda/codegen/hopper_gemm.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/codegen/hopper_text.hpp"
#include "base/fail.hpp"
#include "passes/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// A stack of matrices as the TMA's four axes, with the text of the two outer coordinates.
struct MatrixMap {
  std::string name;
  std::string outer_coords;
};

MatrixMap matrix_map(KernelWriter& writer, const Operand& tensor, const MatrixLayout& layout, ir::Shape batch_shape,
                     const Expr& rows, const Expr& columns, int box_rows, int box_columns) {
  ir::Shape batch_strides = layout.batch_strides;
  batch_shape.insert(batch_shape.begin(), 2 - batch_shape.size(), 1);
  batch_strides.insert(batch_strides.begin(), 2 - batch_strides.size(), 0);
  const std::string inner = writer.scalar(batch_shape[1]);
  const std::string name = writer.tensor_map({tensor.base,
                                              tensor.dtype,
                                              {columns, rows, batch_shape[1], batch_shape[0]},
                                              {layout.row_stride, batch_strides[1], batch_strides[0]},
                                              box_columns,
                                              box_rows});
  if (batch_shape[0] == 1) return {name, batch_shape[1] == 1 ? "0, 0" : "batch, 0"};
  return {name, fmt::format("u32(batch) % u32({0}), u32(batch) / u32({0})", inner)};
}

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

passes::Demand any_layout_preferring(passes::AxisOrder order, DType dtype) {
  return {std::move(order), tma_pitch(dtype), [](const passes::Layout&, const ir::Shape&) { return true; }};
}

}  // namespace

bool suits_hopper_gemm(const ir::Graph& graph, const ir::Node& anchor) {
  const GemmView view(graph, anchor);
  for (const ir::ValueId factor : {anchor.inputs[0], anchor.inputs[1]}) {
    if (ir::product(graph.shape(factor)) == 0 || graph.type(factor).rank() > WeightTable::kMostAxes) return false;
  }
  if (anchor.anchor()->has_bias && graph.constant(anchor.inputs[2]) == nullptr) return false;
  const auto* conv = anchor.as<ir::Conv>();
  if (conv == nullptr) return view.batch_shape().size() <= 2;
  const Tensor* weights = graph.constant(anchor.inputs[1]);
  if (weights == nullptr || conv->transposed || conv->strides.size() > 2) return false;
  if (conv->groups > 1 && (weights->shape()[1] % 16 != 0 || !ir::is_multiple(view.columns(), 8))) return false;
  // The limits of the TMA's window mode. Padding beyond the filter's reach is left to the plain kernel.
  for (std::size_t axis = 0; axis < conv->strides.size(); ++axis) {
    const std::int64_t reach = (weights->shape()[axis + 2] - 1) * conv->dilations[axis];
    const Expr last_corner =
        (graph.shape(anchor.outputs.front())[axis + 2] - 1) * conv->strides[axis] - conv->pads[axis];
    const Expr overhang = last_corner - graph.shape(anchor.inputs[0])[axis + 2];
    const Expr& pad = conv->pads[axis];
    if (conv->strides[axis] > 8 || reach > 112) return false;
    if (pad.is_constant() && (pad.constant() < 0 || pad.constant() > 112)) return false;
    if (ir::provably_non_negative(overhang - 112) || ir::provably_non_negative(-128 - overhang)) return false;
  }
  return true;
}

std::optional<passes::Demand> hopper_gemm_demand(const ir::Graph& graph, const ir::Node& anchor, int slot) {
  if (slot > 1 || (slot == 1 && graph.constant(anchor.inputs[1]) != nullptr)) return std::nullopt;
  const ir::ValueId value =
      slot == passes::kResultSlot ? anchor.outputs.front() : anchor.inputs[static_cast<std::size_t>(slot)];
  const DType dtype = graph.dtype(value);
  const bool is_conv = anchor.as<ir::Conv>() != nullptr;
  passes::AxisOrder order = (is_conv ? passes::channels_last : passes::row_major)(graph.type(value).rank());
  if (slot == passes::kResultSlot) return any_layout_preferring(order, dtype);
  if (slot == 1) std::swap(order[order.size() - 2], order.back());
  if (slot == 1 || is_conv) return tma_demand(order, dtype);
  return passes::Demand{order, tma_pitch(dtype),
                        [view = GemmView(graph, anchor), dtype](const passes::Layout& layout, const ir::Shape& shape) {
                          return view.as_matrices(layout, shape.back(), dtype).has_value();
                        }};
}

HopperGemm::HopperGemm(const Lowering& lowering)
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
  // Rows are as long as they can be, but a group's must not run into the next group's channels.
  while (row_bytes_ > 32 && depth_.is_constant() &&
         (2 * depth_.constant() <= step_elements() ||
          (conv != nullptr && conv->groups > 1 && depth_.constant() % step_elements() != 0))) {
    row_bytes_ /= 2;
  }
  const DType result = graph.dtype(lowering.result());
  if (result == DType::F16 || result == DType::BF16) {
    staged_ = view_.as_matrices(lowering.schedule.layout(lowering.result()), view_.columns(), result);
  }
  if (staged_) find_residual();
}

void HopperGemm::describe_filter(const ir::Conv& conv) {
  const ir::Graph& graph = lowering_.graph();
  const std::size_t first = 2 - conv.strides.size();
  for (std::size_t axis = 0; axis < conv.strides.size(); ++axis) {
    filter_.taps[first + axis] = graph.shape(lowering_.input(1))[axis + 2].constant();
    filter_.strides[first + axis] = conv.strides[axis];
    filter_.dilations[first + axis] = conv.dilations[axis];
    filter_.pads[first + axis] = conv.pads[axis];
  }
  // With few channels and no padding, a whole row of the filter is one run in memory.
  const Expr reach = (graph.shape(lowering_.result()).back() - 1) * filter_.strides[1] + filter_.taps[1];
  if (conv.groups == 1 && filter_.dilations[1] == 1 && filter_.pads[1] == 0 && depth_.constant() < step_elements() &&
      lowering_.schedule.layout(lowering_.input(0)).strides.back() == depth_ &&
      ir::provably_non_negative(graph.shape(lowering_.input(0)).back() - reach)) {
    filter_.merged_taps = std::exchange(filter_.taps[1], 1);
    depth_ *= filter_.merged_taps;
  }
}

void HopperGemm::find_residual() {
  const ir::Body& body = *lowering_.node.body();
  const ir::Type& type = lowering_.graph().type(lowering_.result());
  for (int id = 0; id <= body.result() && residual_ < 0; ++id) {
    if (body[id].op != ir::Op::Load || !body[id].args.empty() || body[id].index != ir::coords_of(type.shape)) continue;
    const ir::ValueId source = lowering_.input(body[id].operand);
    if (lowering_.graph().type(source) == type &&
        view_.as_matrices(lowering_.schedule.layout(source), view_.columns(), type.dtype)) {
      residual_ = id;
    }
  }
}

GemmWork HopperGemm::work(const ir::Bindings& symbols) const {
  const auto size = [&](const Expr& expr) {
    return std::clamp<std::int64_t>(ir::evaluate(expr, symbols), 1, INT32_MAX);
  };
  return {size(view_.batches()),
          size(view_.rows()),
          size(view_.columns()),
          size(steps()),
          row_bytes_,
          static_cast<int>(filter_.taps[0] * filter_.taps[1]),
          passes::arithmetic_cost(*lowering_.node.body()),
          staged_.has_value(),
          residual_ >= 0,
          right_is_constant_ && view_.batches() == 1 && steps().is_constant()};
}

std::string HopperGemm::left_hook(KernelWriter& writer, const GemmTactic& tactic) const {
  std::string body;
  if (left_) {
    const MatrixMap map = matrix_map(writer, writer.operand(lowering_.input(0)), *left_, view_.batch_shape(),
                                     view_.rows(), depth_, tactic.rows(), static_cast<int>(step_elements()));
    body = fmt::format("tma_load(to, full, {}, step * {}, row, {});\n", map.name, step_elements(), map.outer_coords);
  } else {
    body = window_hook(writer, tactic);
  }
  return "static SMELT_DEVICE void load_left(const Args& a, u32 to, u32 full, int batch, int row, int step) {\n" +
         body + "}\n";
}

std::string HopperGemm::window_hook(KernelWriter& writer, const GemmTactic& tactic) const {
  const auto in_two_dimensions = [](ir::Shape shape, const Expr& filler) {
    shape.insert(shape.begin() + 2, 4 - shape.size(), filler);
    return shape;
  };
  const Operand input = writer.operand(lowering_.input(0));
  const ir::Shape shape = in_two_dimensions(lowering_.graph().shape(lowering_.input(0)), 1);
  const ir::Shape strides = in_two_dimensions(input.strides, 0);
  const ir::Shape result = in_two_dimensions(lowering_.graph().shape(lowering_.result()), 1);
  const std::string map = writer.tensor_map(
      {input.base,
       dtype_,
       {shape[1] * filter_.merged_taps, shape[3] - (filter_.merged_taps - 1), shape[2], shape[0]},
       {strides[3], strides[2], strides[0]},
       static_cast<int>(step_elements()),
       tactic.rows(),
       TensorMapSpec::Windows{
           {-filter_.pads[1], -filter_.pads[0]}, {result[3], result[2]}, {filter_.strides[1], filter_.strides[0]}}});
  Code code(writer);
  code.line("using I = int;");
  const ir::Index pixel = ir::unflatten(code.coordinate("row", view_.rows()), {result[0], result[2], result[3]});
  const ir::Index tap =
      ir::unflatten(code.coordinate("step", steps()), {filter_.taps[0], filter_.taps[1], steps_per_tap()});
  std::string coords;
  for (const Expr& coord :
       {code.coordinate("batch", view_.batches()) * depth_ + tap[2] * step_elements(),
        pixel[2] * filter_.strides[1] - filter_.pads[1], pixel[1] * filter_.strides[0] - filter_.pads[0], pixel[0],
        tap[1] * filter_.dilations[1], tap[0] * filter_.dilations[0]}) {
    coords += ", " + code.index(coord);
  }
  return code.text() + fmt::format("tma_load_windows(to, full, {}{});\n", map, coords);
}

std::string HopperGemm::right_hooks(KernelWriter& writer, const GemmTactic& tactic) const {
  const ir::ValueId value = lowering_.input(1);
  const ir::Shape& shape = lowering_.graph().shape(value);
  Expr depth = depth_;
  Operand right;
  MatrixLayout layout;
  if (lowering_.node.as<ir::Conv>() != nullptr) {
    // Each output channel's weights form one row, with each tap's padded to whole steps.
    const Expr tap = steps_per_tap() * step_elements();
    depth = steps() * step_elements();
    ir::Shape strides{depth, 1, tap * filter_.taps[1], filter_.merged_taps > 1 ? shape[1] : tap};
    if (shape.size() == 3) strides.erase(strides.begin() + 2);
    right = writer.repacked(value, dtype_, strides, shape[0] * depth);
    layout = {depth, {view_.columns() * depth}};
  } else {
    if (right_is_constant_) {
      passes::AxisOrder order = passes::row_major(static_cast<int>(shape.size()));
      std::swap(order[order.size() - 2], order.back());
      right = writer.repacked(value, dtype_, passes::strides_in_order(shape, order, step_elements()),
                              ir::product(shape) / depth * ir::round_up(depth, step_elements()));
    } else {
      right = writer.operand(value);
    }
    layout = {right.strides.back(), {right.strides.begin(), right.strides.end() - 2}};
  }
  const MatrixMap map = matrix_map(writer, right, layout, view_.batch_shape(), view_.columns(), depth, tactic.columns,
                                   static_cast<int>(step_elements()));
  return fmt::format(
      "static SMELT_DEVICE void load_right(const Args& a, u32 to, u32 full, int batch, int column, int step) {{\n"
      "tma_load(to, full, {0}, step * {1}, column, {2});\n}}\n"
      "static SMELT_DEVICE void prefetch_right(const Args& a, int batch, int column, int step) {{\n"
      "tma_prefetch({0}, step * {1}, column, {2});\n}}\n",
      map.name, step_elements(), map.outer_coords);
}

std::string HopperGemm::staging_hooks(KernelWriter& writer, const GemmTactic& tactic) const {
  const auto call = [&](const char* function, ir::ValueId value) {
    const auto layout =
        view_.as_matrices(lowering_.schedule.layout(value), view_.columns(), lowering_.graph().dtype(value));
    ensure(layout.has_value(), "a staged tensor is a stack of matrices");
    const MatrixMap map = matrix_map(writer, writer.operand(value), layout.value(), view_.batch_shape(), view_.rows(),
                                     view_.columns(), 16, tactic.chunk_columns());
    return fmt::format("{}, {}, column, row, {});", function, map.name, map.outer_coords);
  };
  const std::string store = staged_ ? call("tma_store(from", lowering_.result()) : "";
  const std::string load =
      residual_ >= 0 ? call("tma_load(to, ready", lowering_.input((*lowering_.node.body())[residual_].operand)) : "";
  return fmt::format(
      "static SMELT_DEVICE void store_chunk(const Args& a, u32 from, int batch, int row, int column) {{ {} }}\n"
      "static SMELT_DEVICE void load_residual(const Args& a, u32 to, u32 ready, int batch, int row, int column) {{ {} "
      "}}\n",
      store, load);
}

std::string HopperGemm::finish_hook(KernelWriter& writer) const {
  Code code(writer);
  const ir::Index batch = ir::unflatten(code.coordinate("batch", view_.batches()), view_.batch_shape());
  const Expr row = code.coordinate("row", view_.rows());
  const auto columns = pair_columns(code, view_.columns());
  std::array<Point, 2> points{Point{view_.output(batch, row, columns[0])}, Point{view_.output(batch, row, columns[1])}};
  if (residual_ >= 0) {
    points[0].values[residual_] = "r0";
    points[1].values[residual_] = "r1";
  }
  const std::vector<std::string> values = emit_epilogue(code, points, std::array<std::string, 2>{"x0", "x1"});
  if (!staged_) {
    const Operand result = writer.operand(lowering_.result());
    const std::array indices{points[0].coords, points[1].coords};
    if (columns[1] == columns[0] + 1) {
      emit_stores(code, result, indices, values);
    } else {
      emit_stores(code, result, {indices.data(), 1}, {values.data(), 1});
      code.open(fmt::format("if ({})", code.non_negative(view_.columns() - 2 - columns[0])));
      emit_stores(code, result, {&indices[1], 1}, {&values[1], 1});
      code.close();
    }
  }
  return fmt::format(
      "static SMELT_DEVICE Array<float, 2> finish(const Args& a, int batch, int row, int pair, float x0, float x1, "
      "float r0, float r1) {{\n{}return {{{}, {}}};\n}}\n",
      code.text(), values[0], values[1]);
}

std::string HopperGemm::bias_hook(KernelWriter& writer) const {
  if (!lowering_.node.anchor()->has_bias) return "";
  constexpr int kWidestTile = 256;
  const ir::ValueId bias = lowering_.input(2);
  const Operand padded = writer.repacked(bias, DType::F32, {1}, lowering_.graph().shape(bias).front() + kWidestTile);
  const std::string pointer = writer.pointer(padded);
  return fmt::format("static SMELT_DEVICE const float* bias(const Args& a, int batch) {{ return {} + batch * {}; }}\n",
                     pointer, writer.scalar(lowering_.node.as<ir::Conv>() != nullptr ? view_.columns() : 0));
}

Kernel HopperGemm::kernel(const GemmTactic& tactic) const {
  const Target& target = lowering_.compilation.target;
  const GemmWork likely = work(lowering_.compilation.hints.front());
  KernelWriter writer(lowering_, std::string(ir::name_of(lowering_.node.primitive)));
  writer.define(define_mma("mma", tactic.columns, dtype_, false));
  std::string problem = fmt::format(
      "template <class Index>\nstruct Problem {{\nusing I = Index;\nusing Result = {};\n"
      "static constexpr int kGroups = {}, kSlabs = {}, kColumns = {}, kSplit = {}, kStages = {}, kRowBytes = {};\n"
      "static constexpr int kChunkColumns = {}, kSlots = {}, kResidentSteps = {}, kSharedBytes = {};\n"
      "static constexpr bool kAlternate = {}, kMovesRegisters = {}, kRightIsConstant = {}, kHasBias = {};\n"
      "static constexpr bool kHasResidual = {}, kPrefetchRight = {}, kBackwards = {};\n"
      "static SMELT_DEVICE void multiply(float (&sum)[kColumns / 2], u64 x, u64 y) {{ mma(sum, x, y); }}\n",
      element_name(lowering_.graph().dtype(lowering_.result())), tactic.groups, tactic.slabs, tactic.columns,
      tactic.split, tactic.stages, row_bytes_, tactic.chunk_columns(), tactic.staging_slots(likely),
      tactic.keeps_right ? likely.steps : 0, tactic.shared_bytes(likely), tactic.alternate, tactic.moves_registers(),
      right_is_constant_, lowering_.node.anchor()->has_bias, residual_ >= 0, true, false);
  for (const auto& [name, size] : {std::pair{"batches", view_.batches()},
                                   {"rows", view_.rows()},
                                   {"columns", view_.columns()},
                                   {"steps", steps()}}) {
    problem += size_hook(writer, name, size);
  }
  problem += left_hook(writer, tactic);
  problem += right_hooks(writer, tactic);
  problem += staging_hooks(writer, tactic);
  problem += bias_hook(writer);
  problem += finish_hook(writer);
  writer.define(problem + writer.prefetch_maps_hook() + "};\n");

  const Expr tiles =
      view_.batches() * ir::ceil_div(view_.rows(), tactic.rows()) * ir::ceil_div(view_.columns(), tactic.columns);
  const Expr blocks = tactic.split > 1 ? tiles * tactic.split : min(tiles, tactic.most_blocks(likely, target));
  const int resident = tactic.moves_registers() || tactic.slabs * tactic.columns > 128 ? 1
                       : tactic.groups == 1                                            ? 2
                                            : tactic.blocks_per_multiprocessor;
  Kernel kernel = writer.finish(
      "hopper_gemm.cuh", "HopperGemm<Problem<I>, Args>(a).run();\n",
      {blocks, tactic.threads(), tactic.shared_bytes(likely), resident, tactic.split},
      fmt::format("{} depth {}x{} in {}, {}", describe(lowering_.graph(), lowering_.result()), likely.taps,
                  ir::to_string(depth_), dtype_ == DType::F32 ? "tf32" : name_of(dtype_), to_string(tactic)));
  kernel.cost = [*this, tactic](const ir::Bindings& symbols) {
    return predicted_cycles(tactic, work(symbols), lowering_.compilation.target);
  };
  return kernel;
}

}  // namespace smelt::backends::cuda
