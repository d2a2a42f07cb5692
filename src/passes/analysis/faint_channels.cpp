#include "passes/analysis/faint_channels.hpp"

#include <cmath>
#include <ranges>

#include "passes/precision/narrow_weights.hpp"
#include "passes/precision/overflow.hpp"

namespace smelt::passes {
namespace {

using ir::Op;
using ir::ValueId;

constexpr double kLeastNormal = 0x1p-14;
// A smaller gain leaves the error of a subnormal number below FP16's usual rounding.
constexpr double kLeastMagnification = 0x1p10;

// Whether the node's body multiplies or divides by a constant with an element whose gain passes `test`.
template <class Test>
bool scales(const ir::Graph& graph, const ir::Node& node, const Test& test) {
  if (node.body() == nullptr) return false;
  const ir::Body& body = *node.body();
  const auto passes = [&](const ir::Instruction& scale, bool divides) {
    const auto holds = [&](double x) { return x != 0 && test(std::abs(divides ? 1 / x : x)); };
    if (scale.op == Op::Constant) return holds(scale.float_value());
    if (scale.op != Op::Load) return false;
    const Tensor* constant = graph.constant(node.inputs[static_cast<std::size_t>(scale.operand)]);
    return constant != nullptr && constant->dtype() == DType::F32 &&
           std::ranges::any_of(constant->elements<const float>(), holds);
  };
  return std::ranges::any_of(body.instructions, [&](const ir::Instruction& x) {
    if (x.type != DType::F32 || (x.op != Op::Mul && x.op != Op::Div)) return false;
    return passes(body[x.args[1]], x.op == Op::Div) || (x.op == Op::Mul && passes(body[x.args[0]], false));
  });
}

}  // namespace

std::vector<bool> find_magnified_faint_channels(const ir::Graph& graph, const std::vector<Range>& ranges) {
  const auto id = [](ValueId value) { return static_cast<std::size_t>(value); };
  const auto magnifies = [&](const ir::Node& node) {
    return scales(graph, node, [](double gain) { return gain >= kLeastMagnification; });
  };
  std::vector<bool> is_magnified(graph.values.size());
  for (const ir::Node& node : graph.nodes | std::views::reverse) {
    const std::span factors = std::span(node.inputs).first(factor_count(node));
    const bool passes_on = is_magnified[id(node.outputs.front())] || magnifies(node);
    const bool has_large_weights = std::ranges::any_of(factors, [&](ValueId x) {
      return graph.constant(x) != nullptr && ranges[id(x)].peak() >= kLeastMagnification;
    });
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (slot < factors.size() ? has_large_weights : passes_on) is_magnified[id(node.inputs[slot])] = true;
    }
  }

  std::vector<bool> found(graph.values.size());
  for (const ir::Node& node : graph.nodes) {
    const std::size_t result = id(node.outputs.front());
    if (!is_magnified[result] && !magnifies(node)) continue;
    bool is_faint = false;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const ValueId input = node.inputs[slot];
      const Tensor* weights = slot < factor_count(node) ? graph.constant(input) : nullptr;
      if (weights != nullptr && weights->dtype() == DType::F32 && has_faint_channel(*weights)) {
        found[id(input)] = is_faint = true;
      }
      is_faint |= slot >= factor_count(node) && found[id(input)];
    }
    found[result] =
        is_magnified[result] && (is_faint || scales(graph, node, [](double gain) { return gain < kLeastNormal; }));
  }
  return found;
}

}  // namespace smelt::passes
