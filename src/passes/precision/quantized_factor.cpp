#include "passes/precision/quantized_factor.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "passes/fusion/inline_maps.hpp"

namespace smelt::passes {
namespace {

using ir::Op;
using ir::Scalar;
using ir::ValueId;
using Chain = std::vector<const ir::Node*>;

constexpr std::size_t kLongestChain = 8;

bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8 || dtype == DType::F8E4M3FN; }

/// These hold the difference of two bytes exactly.
bool is_wide(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16 || dtype == DType::I32;
}

bool is_widening(const ir::Instruction& cast, DType from) {
  return cast.op == Op::Cast && is_wide(cast.dtype) && (is_float(cast.dtype) || !is_float(from));
}

int before_widening(const ir::Body& body, int id) {
  while (body[id].op == Op::Cast && is_widening(body[id], body[body[id].args[0]].type)) id = body[id].args[0];
  return id;
}

bool reads_first_input_once(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || has_reduction(map->body) || !map->body.messages.empty()) return false;
  const auto is_of_first = [](const ir::Instruction& load) { return load.op == Op::Load && load.operand == 0; };
  const std::vector<ir::Instruction>& all = map->body.instructions;
  return std::ranges::count_if(all, is_of_first) == 1 &&
         ir::dependencies_of(*std::ranges::find_if(all, is_of_first)).empty();
}

/// The Maps that lead from bytes to `value`, the last first; or none.
Chain chain_to(const ir::Graph& graph, const std::vector<ir::Node>& nodes, const ir::UseIndex& uses, ValueId value) {
  Chain chain;
  while (chain.size() < kLongestChain && is_wide(graph.dtype(value)) && uses.producer(value) >= 0) {
    chain.push_back(&nodes[static_cast<std::size_t>(uses.producer(value))]);
    if (!reads_first_input_once(*chain.back())) break;
    value = chain.back()->inputs[0];
    if (is_byte(graph.dtype(value))) return chain;
  }
  return {};
}

/// The chain as one formula. `element` receives its load of the bytes.
Scalar compose(ir::BodyBuilder& b, const ir::Graph& graph, std::span<const ir::Node* const> chain, const ir::Index& at,
               Scalar& element) {
  const ir::Node& node = *chain.front();
  const auto hook = [&](ValueId read, const ir::Index& index, std::optional<Scalar>) -> std::optional<Scalar> {
    if (read != node.inputs[0]) return std::nullopt;
    if (chain.size() > 1) return compose(b, graph, chain.subspan(1), index, element);
    return element = b.load(read, index);
  };
  return as_if_stored(b.splice(*node.body(), node.inputs, at, std::nullopt, hook), graph.dtype(node.outputs[0]));
}

struct Parameters {
  Scalar scale;
  std::optional<Scalar> zero{};
};

/// Takes `value` apart from the outside in, as far as `element`.
std::optional<Parameters> parameters_of(Scalar value, Scalar element) {
  ir::BodyBuilder& b = *value.builder;
  std::vector<bool> varies;
  const auto holds_element = [&](int id) -> bool { return varies[static_cast<std::size_t>(id)]; };
  for (int id = 0; id <= value.id; ++id) {
    varies.push_back(id == element.id || std::ranges::any_of(ir::dependencies_of(b[{&b, id}]), holds_element));
  }
  Parameters found{b.constant(DType::F32, 1)};
  while (value.id != element.id) {
    ir::Instruction step = b[value];
    if (std::ranges::count_if(step.args, holds_element) != 1) return std::nullopt;
    if (step.op == Op::Mul && holds_element(step.args[1])) std::swap(step.args[0], step.args[1]);
    if (!holds_element(step.args[0])) return std::nullopt;
    value = {&b, step.args[0]};
    if (is_widening(step, value.type())) continue;
    const Scalar other{&b, step.args.back()};
    const bool scales = (step.op == Op::Mul || step.op == Op::Div) && step.type == DType::F32;
    if (found.zero || (!scales && step.op != Op::Sub)) return std::nullopt;
    if (scales) {
      found.scale = step.op == Op::Mul ? other * found.scale : found.scale / other;
    } else {
      found.zero = other;
    }
  }
  return found;
}

std::optional<double> sole_value_of(const Tensor* bytes) {
  if (bytes == nullptr || bytes->element_count() == 0) return std::nullopt;
  const std::span all(static_cast<const std::uint8_t*>(bytes->data()), bytes->byte_count());
  if (std::ranges::count(all, all[0]) != std::ssize(all)) return std::nullopt;
  return bytes->dtype() == DType::I8 ? static_cast<std::int8_t>(all[0]) : all[0];
}

bool is_zero_point(double number, DType dtype) {
  const double lowest = dtype == DType::I8 ? INT8_MIN : 0;
  const double highest = is_float(dtype) ? 0 : lowest + UINT8_MAX;
  return number >= lowest && number <= highest && number == std::floor(number);
}

/// Returns false unless `zero` is a number that an element could be.
bool set_zero(const ir::Graph& graph, QuantizedFactor& factor, QuantizedFactor::Formula zero) {
  const DType dtype = graph.dtype(factor.elements);
  std::optional<double> number = constant_number(zero.body, zero.body.result());
  ir::BodyBuilder b(graph);
  if (!number) {
    const int id = before_widening(zero.body, zero.body.result());
    const ir::Instruction& load = zero.body[id];
    if (load.op != Op::Load || !ir::dependencies_of(load).empty()) return false;
    const ValueId tensor = zero.operands[static_cast<std::size_t>(load.operand)];
    if (graph.dtype(tensor) != dtype) return false;
    number = sole_value_of(graph.constant(tensor));
    factor.zero = b.finish(b.load(tensor, load.index));
    if (!number) return !is_float(dtype);
  }
  if (!is_zero_point(*number, dtype)) return false;
  factor.uniform_zero = static_cast<std::int64_t>(*number);
  factor.zero = b.finish(b.integer(*factor.uniform_zero));
  return true;
}

}  // namespace

std::optional<QuantizedFactor> quantized_factor(const ir::Graph& graph, const std::vector<ir::Node>& nodes,
                                                const ir::UseIndex& uses, ValueId value) {
  const Chain chain = chain_to(graph, nodes, uses, value);
  if (chain.empty()) return std::nullopt;
  ir::BodyBuilder b(graph);
  Scalar element;
  const Scalar whole = compose(b, graph, chain, ir::coords_of(graph.shape(value)), element);
  if (element.builder == nullptr || b[element].op != Op::Load) return std::nullopt;
  const std::optional<Parameters> parameters = parameters_of(whole, element);
  if (!parameters) return std::nullopt;
  QuantizedFactor factor{chain.back()->inputs[0], b[element].index, b.finish(parameters->scale)};
  if (!set_zero(graph, factor, b.finish(parameters->zero.value_or(b.integer(0))))) return std::nullopt;
  return factor;
}

bool widens_bytes(const ir::Graph& graph, const ir::Node& node) {
  return node.as<ir::Map>() != nullptr && !node.inputs.empty() && is_byte(graph.dtype(node.inputs[0])) &&
         is_wide(graph.dtype(node.outputs[0]));
}

std::optional<double> constant_number(const ir::Body& body, int id) {
  const ir::Instruction& source = body[before_widening(body, id)];
  if (source.op != Op::Constant) return std::nullopt;
  return is_float(source.type) ? source.float_value() : static_cast<double>(static_cast<std::int64_t>(source.bits));
}

}  // namespace smelt::passes
