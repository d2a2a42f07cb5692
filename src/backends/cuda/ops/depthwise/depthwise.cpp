#include "backends/cuda/ops/depthwise/depthwise.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kThreads = 128;
constexpr std::int64_t kMostTaps = 49;
constexpr std::int64_t kLongestReach = 32;
// Floats that a thread may hold at once, weights among them, and products that it may unroll.
constexpr std::int64_t kMostRegisters = 200;
constexpr std::int64_t kMostWeights = 2 * kMostTaps;
constexpr std::int64_t kMostProducts = 2600;

// One thread's share.
struct Tile {
  std::int64_t lanes = 1;  // channels
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

template <class List, class Filler>
List with_height(List list, std::size_t size, Filler filler) {
  list.insert(list.end() - 1, size - list.size(), filler);
  return list;
}

class Depthwise {
 public:
  explicit Depthwise(const Lowering& lowering)
      : lowering_(lowering),
        conv_(std::get<ir::Conv>(lowering.node.primitive)),
        input_(with_height(lowering.graph().shape(lowering.input(0)), 4, 1)),
        result_(with_height(lowering.graph().shape(lowering.result()), 4, 1)),
        pads_(with_height(conv_.pads, 2, 0)),
        filter_(with_height(lowering.graph().constant(lowering.input(1))->shape(), 4, 1)),
        strides_(with_height(conv_.strides, 2, 1)),
        dilations_(with_height(conv_.dilations, 2, 1)) {}

  bool allows(const Tile& tile) const {
    const schedule::Layout& layout = lowering_.schedule.layout(lowering_.input(0));
    bool aligned = conv_.groups % tile.lanes == 0 && ir::is_multiple(layout.offset, tile.lanes);
    for (std::size_t axis = 0; axis < layout.strides.size(); ++axis) {
      aligned &= axis == 1 || ir::is_multiple(layout.strides[axis], tile.lanes);
    }
    const bool least = tile.lanes * tile.rows * tile.columns == 1;
    return least || (aligned && tile.lanes * taps() <= kMostWeights && registers(tile) <= kMostRegisters &&
                     products(tile) <= kMostProducts);
  }

  double cycles(const Tile& tile, const ir::Bindings& symbols) const {
    const auto real = [](std::int64_t n) { return static_cast<double>(n); };
    const double warps = std::ceil(real(ir::evaluate(threads(tile), symbols)) / 32);
    const double loads = real(reach(tile.rows, 0) * reach(tile.columns, 1));
    const double outputs = real(tile.rows * tile.columns);
    const double instructions = 60 + real(products(tile)) + loads * real(10 + tile.lanes) +
                                outputs * real(10 + 4 * tile.lanes) + real(taps() * (1 + tile.lanes));
    const double resident = std::min(16.0, 512 / real(registers(tile) + 30));
    const double each_scheduler = warps / (4.0 * lowering_.compilation.target.multiprocessors);
    const double alone = 2 * instructions + 600 + 150 * real(reach(tile.rows, 0));
    // The longer a thread runs, the longer the last ones run on a chip that is half empty.
    return std::max(each_scheduler * instructions * (1 + 1 / resident), std::ceil(each_scheduler / resident) * alone) +
           alone / 2;
  }

  Kernel kernel(const Tile& tile, const std::string& tactic) const {
    KernelWriter writer(lowering_, "depthwise");
    const Operand input = writer.operand(lowering_.input(0));
    const ir::Shape pitches = with_height(input.strides, 4, 0);
    std::string problem = "template <class I>\nstruct Problem {\n";
    problem += constants({{"kLanes", tile.lanes},
                          {"kRows", tile.rows},
                          {"kColumns", tile.columns},
                          {"kVectors", conv_.groups / tile.lanes},
                          {"kTapsY", filter_[2]},
                          {"kTapsX", filter_[3]},
                          {"kStrideY", strides_[0]},
                          {"kStrideX", strides_[1]},
                          {"kDilationY", dilations_[0]},
                          {"kDilationX", dilations_[1]}});
    problem +=
        flags({{"kWholeTiles", ir::is_multiple(result_[2], tile.rows) && ir::is_multiple(result_[3], tile.columns)}});
    problem += getter("auto", "input", writer.pointer(input));
    for (const auto& [name, size] : {std::pair{"images", result_[0]},
                                     {"height", result_[2]},
                                     {"width", result_[3]},
                                     {"input_height", input_[2]},
                                     {"input_width", input_[3]},
                                     {"pad_y", pads_[0]},
                                     {"pad_x", pads_[1]},
                                     {"image_pitch", pitches[0]},
                                     {"row_pitch", pitches[2]},
                                     {"pixel_pitch", pitches[3]}}) {
      problem += getter("I", name, writer.scalar(size));
    }
    problem += depthwise_weight_hooks(writer);
    problem += finish_hook(writer, tile);
    writer.define(problem + "};\n");
    return writer.finish("depthwise.cuh", "depthwise<Problem<I>, I>(a);\n",
                         {ir::ceil_div(threads(tile), kThreads), kThreads},
                         fmt::format("{} filter {}x{} stride {}, {}", describe(lowering_.graph(), lowering_.result()),
                                     filter_[2], filter_[3], strides_[1], tactic));
  }

 private:
  std::int64_t taps() const { return filter_[2] * filter_[3]; }
  std::int64_t products(const Tile& tile) const { return tile.lanes * tile.rows * tile.columns * taps(); }
  std::int64_t reach(std::int64_t outputs, std::size_t axis) const {
    return (outputs - 1) * strides_[axis] + (filter_[axis + 2] - 1) * dilations_[axis] + 1;
  }
  std::int64_t registers(const Tile& tile) const {
    const std::int64_t open_rows = std::min(tile.rows, (reach(1, 0) + strides_[0] - 1) / strides_[0]);
    return tile.lanes * (taps() + open_rows * tile.columns + 2 * reach(tile.columns, 1));
  }
  Expr threads(const Tile& tile) const {
    return result_[0] * ir::ceil_div(result_[2], tile.rows) * ir::ceil_div(result_[3], tile.columns) *
           (conv_.groups / tile.lanes);
  }

  std::string finish_hook(KernelWriter& writer, const Tile& tile) const {
    Code code(writer);
    const Expr first_channel = code.coordinate("vector", conv_.groups / tile.lanes) * tile.lanes;
    std::vector<Point> points;
    std::vector<ir::Index> indices;
    std::vector<std::string> sums;
    for (std::int64_t lane = 0; lane < tile.lanes; ++lane) {
      ir::Index at{code.coordinate("image", result_[0]), first_channel + lane, code.coordinate("y", result_[2]),
                   code.coordinate("x", result_[3])};
      if (conv_.strides.size() == 1) at.erase(at.begin() + 2);
      points.push_back({indices.emplace_back(std::move(at))});
      // So few products of 8-bit integers sum exactly in a float.
      const DType factor = lowering_.graph().dtype(lowering_.input(0));
      sums.push_back(fmt::format("{}({}(sums.at[{}]))", register_name(factor), sum_name(factor), lane));
    }
    emit_stores(code, lowering_.result(), indices, emit_epilogue(code, points, sums));
    return code.function(
        "void finish(const Args& a, Watch& watch, I image, int vector, int y, int x, const Array<float, kLanes>& "
        "sums)");
  }

  Lowering lowering_;
  const ir::Conv& conv_;
  ir::Shape input_;
  ir::Shape result_;
  ir::Shape pads_;
  Dims filter_;
  Dims strides_;
  Dims dilations_;
};

std::optional<schedule::Demand> demand_of(const ir::Graph& graph, const ir::Node& conv, int slot) {
  const schedule::AxisOrder order = schedule::channels_last(graph.type(conv.inputs[0]).rank());
  if (slot == schedule::kResultSlot) return any_layout_preferring(order);
  if (slot != 0) return std::nullopt;
  return schedule::Demand{order, 1,
                          [](const schedule::Layout& layout, const ir::Shape&) { return layout.strides[1] == 1; }};
}

std::vector<Tactic> tactics_of(const Lowering& lowering, const ir::Bindings& symbols) {
  const auto depthwise = std::make_shared<const Depthwise>(lowering);
  std::multimap<double, Tile> by_time;
  for (const std::int64_t lanes : {1, 2, 4}) {
    for (const std::int64_t rows : {1, 2, 4, 7, 8, 14}) {
      for (const std::int64_t columns : {1, 2, 4, 7, 8}) {
        const Tile tile{lanes, rows, columns};
        if (depthwise->allows(tile)) by_time.emplace(depthwise->cycles(tile, symbols), tile);
      }
    }
  }
  std::vector<Tactic> tactics;
  for (const auto& entry : by_time) {
    const Tile tile = entry.second;
    const std::string name = fmt::format("{}x{} pixels of {} channels", tile.rows, tile.columns, tile.lanes);
    tactics.push_back({name, [=] { return depthwise->kernel(tile, name); },
                       [=](const ir::Bindings& other) { return depthwise->cycles(tile, other); }});
  }
  return tactics;
}

}  // namespace

bool suits_depthwise(const ir::Graph& graph, const ir::Node& anchor) {
  const auto* conv = anchor.as<ir::Conv>();
  if (conv == nullptr || conv->transposed || conv->groups < 2 || conv->strides.size() > 2) return false;
  const Tensor* weights = graph.constant(anchor.inputs[1]);
  if (weights == nullptr || !WeightTable::can_repack(*weights) || weights->shape()[0] != conv->groups ||
      weights->shape()[1] != 1 || weights->element_count() > kMostTaps * conv->groups ||
      weights->element_count() == 0 || (conv->has_bias && graph.constant(anchor.inputs[2]) == nullptr)) {
    return false;
  }
  for (std::size_t axis = 0; axis < conv->strides.size(); ++axis) {
    if (weights->shape()[axis + 2] * conv->dilations[axis] > kLongestReach || conv->strides[axis] > 4) return false;
  }
  return true;
}

std::string depthwise_weight_hooks(KernelWriter& writer) {
  const Lowering& lowering = writer.lowering();
  const auto& conv = std::get<ir::Conv>(lowering.node.primitive);
  const ir::Shape& filter = lowering.graph().shape(lowering.input(1));
  ir::Shape strides{1, 0, filter.back() * conv.groups, conv.groups};
  if (conv.strides.size() == 1) strides.erase(strides.begin() + 2);
  const std::string weights =
      writer.pointer(writer.repacked(lowering.input(1), DType::F32, strides, ir::product(filter)));
  std::string bias = "{}";
  if (conv.has_bias) {
    bias = fmt::format("load<kLanes>({} + vector * kLanes)",
                       writer.pointer(writer.repacked(lowering.input(2), DType::F32, {1}, conv.groups)));
  }
  return getter("const float*", "weights", weights) +
         member("Array<float, kLanes> bias(const Args& a, int vector)", "return " + bias + ";");
}

Generator depthwise_generator() {
  return {.accepts = [](const Compilation&, const ir::Graph& graph,
                        const ir::Node& node) { return suits_depthwise(graph, node); },
          .demand = demand_of,
          .tactics = tactics_of};
}

}  // namespace smelt::backends::cuda
