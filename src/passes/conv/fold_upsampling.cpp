#include "passes/conv/fold_upsampling.hpp"

#include <algorithm>
#include <cmath>

#include "ir/analysis.hpp"
#include "passes/analysis/contraction.hpp"
#include "passes/origins.hpp"
#include "passes/rewrite.hpp"
#include "reference/primitives.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

// With fewer, reading the larger filter takes longer than the products that it saves.
constexpr std::int64_t kFewestPixels = 512;

struct Spread {
  Tensor weights;
  Tensor kinds;
};

// [outputs, inputs, height, width] as [inputs, outputs, ...], flipped, with each tap added at each of its repeats.
Spread spread_filter(const Tensor& filter, const Dims& repeats) {
  const Dims& size = filter.shape();
  const Dims shape{size[1], size[0], size[2] + repeats[0] - 1, size[3] + repeats[1] - 1};
  Spread spread{Tensor(DType::F32, shape), Tensor(DType::U8, shape)};
  float* const weights = spread.weights.elements<float>().data();
  auto* const kinds = static_cast<ir::WeightKind*>(spread.kinds.data());
  std::fill_n(weights, element_count(shape), 0);
  std::fill_n(kinds, element_count(shape), ir::WeightKind::Plain);
  const float* tap = filter.elements<const float>().data();
  for (std::int64_t pair = 0; pair < size[0] * size[1]; ++pair) {
    const std::int64_t first = (pair % size[1] * size[0] + pair / size[1]) * shape[2] * shape[3];
    for (std::int64_t place = size[2] * size[3] - 1; place >= 0; --place, ++tap) {
      for (std::int64_t y = place / size[3]; y < place / size[3] + repeats[0]; ++y) {
        for (std::int64_t x = place % size[3]; x < place % size[3] + repeats[1]; ++x) {
          const std::int64_t to = first + y * shape[3] + x;
          if (*tap == 0 || (*tap > 0 ? weights[to] < 0 : weights[to] > 0)) kinds[to] = ir::WeightKind::Mixed;
          weights[to] += *tap;
        }
      }
    }
  }
  return spread;
}

}  // namespace

std::optional<Dims> repeats_of(const ir::Graph& graph, const Node& map) {
  const ir::Instruction* load = ir::movement_of(graph, map);
  const ir::Shape& shape = graph.shape(map.outputs.front());
  if (load == nullptr || load->index.size() != shape.size()) return std::nullopt;
  const ir::Index at = ir::coords_of(shape);
  Dims repeats;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto count = ir::divide_exactly(shape[axis], graph.shape(map.inputs.front())[axis]).value_or(0).as_constant();
    if (count.value_or(0) < 1 || *count > (axis < 2 ? 1 : 2) || load->index[axis] != at[axis] / *count)
      return std::nullopt;
    if (axis >= 2) repeats.push_back(*count);
  }
  return element_count(repeats) > 1 ? std::optional(repeats) : std::nullopt;
}

void fold_upsampling(ir::Graph& graph, const std::function<bool(const Node&)>& wanted) {
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) -> std::optional<ValueId> {
    const auto* conv = node.as<ir::Conv>();
    const auto is_fixed = [&](ValueId value) { return graph.constant(value) != nullptr; };
    if (conv == nullptr || conv->transposed || conv->groups != 1 || conv->strides != Dims{1, 1} ||
        conv->dilations != Dims{1, 1} || uses.producer(node.inputs[0]) < 0 ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed) || !wanted(node)) {
      return std::nullopt;
    }
    const Node& upsampling = nodes[static_cast<std::size_t>(uses.producer(node.inputs[0]))];
    const std::optional<Dims> repeats = repeats_of(graph, upsampling);
    const ir::Type filter = graph.type(node.inputs[1]);
    if (!repeats || !is_float(filter.dtype) || size_of(filter.dtype) == 1 || ir::product(filter.shape) == 0 ||
        graph.likely(ir::product(graph.shape(upsampling.inputs.front())) / filter.shape[1]) < kFewestPixels ||
        !has_finite_weights(graph, node)) {
      return std::nullopt;
    }
    ir::Conv transposed = *conv;
    transposed.transposed = true;
    transposed.strides = *repeats;
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const ir::Expr& pad = transposed.pads[axis] = filter.shape[2 + axis] - 1 - conv->pads[axis];
      if (!pad.is_constant() || pad.constant() < 0 || filter.shape[2 + axis].constant() < 3) return std::nullopt;
    }
    const auto [spread, kinds] =
        spread_filter(reference::converted(*graph.constant(node.inputs[1]), DType::F32), *repeats);
    const auto fits_16_bits = [](float weight) { return std::abs(weight) < 0x1p14F; };
    if (!std::ranges::all_of(spread.elements<const float>(), fits_16_bits)) return std::nullopt;
    transposed.weight_kinds = kinds;
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = upsampling.inputs.front();
    inputs[1] = builder.constant(reference::converted(spread, filter.dtype));
    const ValueId result = builder.add(transposed, inputs, ir::Type(graph.type(node.outputs.front())));
    add_origins(graph.nodes.back(), upsampling);
    return result;
  });
}

}  // namespace smelt::passes
