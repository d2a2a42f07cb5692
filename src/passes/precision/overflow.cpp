#include "passes/precision/overflow.hpp"

#include <algorithm>
#include <cmath>

#include "ir/body_builder.hpp"
#include "passes/fusion/inline_maps.hpp"

namespace smelt::passes {
namespace {

using ir::Op;
using ir::ValueId;

double largest_of(DType narrow) { return narrow == DType::F16 ? 65504 : 0x1.FEp127; }

std::string origin_of(const ir::Node& node) { return node.origins.empty() ? "a node" : node.origins.front(); }

// Whether the body only chooses among numbers that `narrow` holds, as a copy or a max pool does.
bool only_selects(const ir::Graph& graph, const ir::Node& node, DType narrow) {
  return std::ranges::all_of(node.body()->instructions, [&](const ir::Instruction& x) {
    if (!is_float(x.type)) return true;
    if (x.op == Op::Load) return graph.dtype(node.inputs[static_cast<std::size_t>(x.operand)]) == narrow;
    if (x.op == Op::Constant) return !std::isfinite(x.float_value()) || std::abs(x.float_value()) <= largest_of(narrow);
    return x.op == Op::Select || x.op == Op::Min || x.op == Op::Max || x.op == Op::ReduceMin || x.op == Op::ReduceMax;
  });
}

}  // namespace

std::string name_of_result(const ir::Node& node) { return "the result of " + origin_of(node); }
std::string name_of_factors(const ir::Node& node) { return "a factor of " + origin_of(node); }

bool may_overflow(const ir::Graph& graph, const ir::Node& node, ValueId value) {
  // An attention's result is a mean of its values.
  if (!graph.values[static_cast<std::size_t>(value)].narrowing || node.body() == nullptr || node.as<ir::Attention>()) {
    return false;
  }
  return node.anchor() != nullptr || !is_float(node.body()->instructions.back().type) ||
         !only_selects(graph, node, graph.dtype(value));
}

std::vector<bool> find_overflowed(const ir::Graph& graph, const std::map<std::string, int>& widened) {
  std::vector<bool> overflowed(graph.values.size());
  if (widened.empty()) return overflowed;
  const auto reach_of = [&](const std::string& name) { return widened.contains(name) ? widened.at(name) : -1; };
  const auto has_overflowed = [&](ValueId value) -> bool { return overflowed[static_cast<std::size_t>(value)]; };
  int reach = 0;
  for (const ir::Node& node : graph.nodes) {
    const int of_result = reach_of(name_of_result(node));
    const int of_factors = reach_of(name_of_factors(node));
    const std::span inputs(node.inputs);
    for (const ValueId factor : inputs.first(factor_count(node))) {
      if (graph.constant(factor) == nullptr && (of_factors >= 0 || reach > 0))
        overflowed[static_cast<std::size_t>(factor)] = true;
    }
    // A view, an activation or a residual sum is likely to be as large as what it reads. A norm is not.
    const bool inherits = (node.body() == nullptr || !has_reduction(*node.body())) &&
                          std::ranges::any_of(inputs.subspan(factor_count(node)), has_overflowed);
    for (const ValueId output : node.outputs)
      overflowed[static_cast<std::size_t>(output)] = of_result >= 0 || of_factors > 0 || reach > 0 || inherits;
    reach = std::max({reach - 1, of_result, of_factors, 0});
  }
  return overflowed;
}

std::map<std::string, ir::Narrowing> add_overflow_checks(ir::Graph& graph) {
  std::map<std::string, ir::Narrowing> by_message;
  for (ir::Node& node : graph.nodes) {
    const ValueId result = node.outputs.front();
    if (!may_overflow(graph, node, result)) continue;
    const ir::Narrowing& narrowing = *graph.values[static_cast<std::size_t>(result)].narrowing;
    ir::Shape extents = graph.shape(result);
    if (const auto* map = node.as<ir::Map>()) extents.insert(extents.end(), map->reduced.begin(), map->reduced.end());
    const int own_inputs = node.anchor() != nullptr ? node.anchor()->own_input_count() : 0;
    ir::BodyBuilder b(graph, {node.inputs.begin(), node.inputs.begin() + own_inputs});
    const ir::Scalar value = cast(
        node.body()->empty() ? b.accumulator(DType::F32) : b.splice(*node.body(), node.inputs, ir::coords_of(extents)),
        DType::F32);
    const ir::Scalar size = apply(Op::Abs, value);
    const ir::Scalar overflows = (size >= like(size, largest_of(graph.dtype(result)))) & (size < like(size, HUGE_VAL));
    const auto entry = by_message.emplace(narrowing.tensor + " overflowed", narrowing).first;
    auto [body, operands] = b.finish(b.check(value, !overflows, entry->first));
    *node.body() = std::move(body);
    node.inputs = std::move(operands);
  }
  return by_message;
}

}  // namespace smelt::passes
