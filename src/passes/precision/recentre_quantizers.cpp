#include "passes/precision/recentre_quantizers.hpp"

#include <algorithm>
#include <optional>

#include "passes/analysis/saturation.hpp"
#include "passes/precision/quantized_factor.hpp"

namespace smelt::passes {
namespace {

using ir::Op;

bool is_pointwise(const ir::Node& node) { return node.as<ir::Map>() != nullptr && node.as<ir::Map>()->reduced.empty(); }

/// A quantiser's body as far as its rounding, if it then adds `zero`.
std::optional<ir::Body> up_to_rounding(ir::Body body, double zero) {
  const std::optional<int> steps = saturated_steps(body, body.result());
  if (!steps || body[*steps].op != Op::Add || constant_number(body, body[*steps].args[1]) != zero) return std::nullopt;
  const int rounded = body[*steps].args[0];
  if (body[rounded].op != Op::Round) return std::nullopt;
  body.instructions.resize(static_cast<std::size_t>(rounded) + 1);
  return body;
}

/// The reader's body without its subtraction of `zero`, if that is all that it does with the elements of `value`.
std::optional<ir::Body> without_subtraction(const ir::Node& reader, ir::ValueId value, double zero) {
  if (!is_pointwise(reader)) return std::nullopt;
  ir::Body body = *reader.body();
  std::vector<bool> is_raw;
  const auto holds_raw = [&](int id) -> bool { return is_raw[static_cast<std::size_t>(id)]; };
  for (ir::Instruction& step : body.instructions) {
    const bool loads = step.op == Op::Load && reader.inputs[static_cast<std::size_t>(step.operand)] == value;
    const bool reads = std::ranges::any_of(ir::dependencies_of(step), holds_raw);
    const bool widens = reads && step.op == Op::Cast && step.dtype == DType::F32;
    if (loads && !step.args.empty()) return std::nullopt;
    if (reads && !widens) {
      if (step.op != Op::Sub || constant_number(body, step.args[1]) != zero) return std::nullopt;
      step = {.op = Op::Cast, .type = step.type, .args = {step.args[0]}, .dtype = step.type};
    }
    is_raw.push_back(loads || widens);
  }
  return is_raw.back() ? std::nullopt : std::optional(body);
}

template <class Finish>
void rebuild(const ir::Graph& graph, ir::Node& node, const ir::Body& body, const Finish& finish) {
  ir::BodyBuilder b(graph);
  auto [rebuilt, operands] = b.finish(finish(b.splice(body, node.inputs, ir::coords_of(graph.shape(node.outputs[0])))));
  node.primitive = ir::Map{std::move(rebuilt)};
  node.inputs = std::move(operands);
}

void recentre(ir::Graph& graph, const ir::UseIndex& uses, ir::Node& quantizer) {
  const ir::ValueId value = quantizer.outputs[0];
  const DType dtype = graph.dtype(value);
  if ((dtype != DType::I8 && dtype != DType::U8) || uses.is_output(value)) return;
  const double zero = dtype == DType::I8 ? -128 : 128;
  const ir::Body& body = *quantizer.body();
  const std::optional<ir::Body> rounding = up_to_rounding(body, zero);
  if (!rounding || body[body.result()].dtype != dtype) return;
  std::vector<std::pair<ir::Node*, ir::Body>> readers;
  for (const int user : uses.users(value)) {
    ir::Node& reader = graph.nodes[static_cast<std::size_t>(user)];
    std::optional<ir::Body> shorter = without_subtraction(reader, value, zero);
    if (!shorter) return;
    readers.emplace_back(&reader, *std::move(shorter));
  }

  const DType other = dtype == DType::I8 ? DType::U8 : DType::I8;
  graph.values[static_cast<std::size_t>(value)] = {{other, graph.shape(value)}};
  const double lowest = other == DType::I8 ? INT8_MIN : 0;
  rebuild(graph, quantizer, *rounding, [&](ir::Scalar steps) {
    return cast(min(max(steps, like(steps, lowest)), like(steps, lowest + UINT8_MAX)), other);
  });
  for (const auto& [reader, shorter] : readers) rebuild(graph, *reader, shorter, std::identity());
}

}  // namespace

void recentre_quantizers(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  for (ir::Node& node : graph.nodes) {
    for (ir::Graph* region : node.regions()) recentre_quantizers(*region);
    if (is_pointwise(node)) recentre(graph, uses, node);
  }
}

}  // namespace smelt::passes
