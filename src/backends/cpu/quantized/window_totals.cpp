#include "backends/cpu/quantized/window_totals.hpp"

#include <algorithm>

#include "backends/cpu/kernel.hpp"
#include "ir/analysis.hpp"
#include "ir/pattern.hpp"
#include "passes/rewrite.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Op;

constexpr std::int64_t kLongestExactSum = (1 << 24) / 256;

bool sums_integers(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && node.inputs.size() == 1 && graph.dtype(node.outputs[0]) == DType::I32 &&
         ir::pattern::op(Op::ReduceSum, [](const ir::Body& body, int id) { return body[id].op == Op::Load; })(
             map->body, map->body.result());
}

}  // namespace

void total_windows_in_floats(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  passes::rewrite(graph, [&](ir::Builder& builder, const std::vector<ir::Node>& nodes, const ir::Node& node) {
    const std::optional<ir::ValueId> unchanged;
    if (!sums_integers(graph, node) || uses.producer(node.inputs[0]) < 0 || uses.sole_user(node.inputs[0]) < 0)
      return unchanged;
    const ir::Node& pixels = nodes[uses.producer(node.inputs[0])];
    if (!sums_integers(graph, pixels) || !is_byte(graph.dtype(pixels.inputs[0]))) return unchanged;
    ir::Map channels = *pixels.as<ir::Map>();
    ir::Map taps = *node.as<ir::Map>();
    const ir::Expr terms = ir::product(channels.reduced) * ir::product(taps.reduced);
    const auto is_load = [](const ir::Instruction& x) { return x.op == Op::Load; };
    if (terms.bounds().high > kLongestExactSum || std::ranges::count_if(taps.body.instructions, is_load) != 1)
      return unchanged;
    channels.body.instructions.push_back({.op = Op::Cast, .args = {channels.body.result()}});
    const ir::ValueId sums = builder.add(channels, pixels.inputs, {DType::F32, builder.shape(pixels.outputs[0])});
    std::ranges::find_if(taps.body.instructions, is_load)->type = taps.body.instructions.back().type = DType::F32;
    taps.body.instructions.push_back(
        {.op = Op::Cast, .type = DType::I64, .args = {taps.body.result()}, .dtype = DType::I32});
    return std::optional(builder.add(taps, {sums}, {DType::I32, builder.shape(node.outputs[0])}));
  });
}

}  // namespace smelt::backends::cpu
