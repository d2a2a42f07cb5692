#include "ir/printer.hpp"

#include <fmt/core.h>
#include <array>

namespace smelt::ir {
namespace {

template <class List, class Show>
std::string joined(const List& list, const Show& show) {
  std::string text;
  for (const auto& item : list) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

std::string line(int indent, const std::string& text) {
  return std::string(static_cast<std::size_t>(indent), ' ') + text + "\n";
}

std::string names(const std::vector<ValueId>& values) {
  return joined(values, [](ValueId id) { return fmt::format("v{}", id); });
}

std::string declarations(const Graph& graph, const std::vector<ValueId>& values) {
  return joined(values, [&](ValueId id) { return fmt::format("v{}: {}", id, to_string(graph.type(id))); });
}

std::string defined(const std::vector<int>& symbols) {
  return symbols.empty() ? "" : " defines " + joined(symbols, [](int id) { return fmt::format("s{}", id); });
}

std::string operands_of(const Body& body, const Instruction& instruction) {
  std::string text;
  if (instruction.op == Op::Constant) {
    if (is_float(instruction.type)) return fmt::format(" {}", instruction.float_value());
    if (instruction.type == DType::I64) return fmt::format(" {}", static_cast<std::int64_t>(instruction.bits));
    return fmt::format(" {}", instruction.bits);
  }
  if (instruction.op == Op::Load) {
    text = fmt::format(" in{}{}{}", instruction.operand, to_string(instruction.index),
                       instruction.args.empty() ? "" : " if");
  } else if (!instruction.index.empty()) {
    text = " " + to_string(instruction.index.front());
  }
  for (const int arg : instruction.args) text += fmt::format(" %{}", arg);
  if (instruction.op == Op::Cast) text += fmt::format(" to {}", name_of(instruction.dtype));
  if (instruction.op == Op::Check) {
    text += fmt::format(" \"{}\"", body.messages[static_cast<std::size_t>(instruction.operand)]);
  }
  return text;
}

std::string attributes_of(const Node& node) {
  if (const auto* map = node.as<Map>()) {
    return (map->reduced.empty() ? "" : " over " + to_string(map->reduced)) +
           (map->role == Map::Role::SoftmaxOfLastAxis ? " softmax" : "");
  }
  if (const auto* conv = node.as<Conv>()) {
    return fmt::format(" strides {} dilations {} pads {} groups {}{}", to_string(to_shape(conv->strides)),
                       to_string(to_shape(conv->dilations)), to_string(conv->pads), conv->groups,
                       conv->transposed ? " transposed" : "");
  }
  if (const auto* require = node.as<Require>()) {
    return fmt::format(" {} >= 0 \"{}\" {}", to_string(require->condition), require->message,
                       to_string(require->shown));
  }
  if (const auto* concat = node.as<Concat>()) return fmt::format(" axis {}", concat->axis);
  if (const auto* attention = node.as<Attention>()) return attention->zero_masked_rows ? " zero_masked_rows" : "";
  if (const auto* scan = node.as<PrefixScan>()) return fmt::format(" {}", name_of(scan->combiner));
  if (const auto* scatter = node.as<Scatter>()) {
    return scatter->combiner ? fmt::format(" {}", name_of(*scatter->combiner)) : "";
  }
  if (const auto* sort = node.as<Sort>()) return sort->descending ? " descending" : "";
  if (const auto* recurrence = node.as<Recurrence>()) {
    constexpr std::array kCells{" tanh", " relu", " gru", " lstm"};
    return std::string(kCells.at(static_cast<std::size_t>(recurrence->cell))) +
           (recurrence->starts_reversed ? " reversed" : "");
  }
  if (const auto* fourier = node.as<Fourier>()) return fourier->inverse ? " inverse" : "";
  if (const auto* update = node.as<Update>())
    return fmt::format(" axis {}{}", update->axis, update->wraps ? " wraps" : "");
  if (const auto* loop = node.as<Loop>()) return fmt::format(" carries {}", loop->carried_count);
  if (const auto* call = node.as<HostCall>()) return fmt::format(" {} {}", call->function, to_string(call->sizes));
  return "";
}

}  // namespace

std::string to_string(const Type& type) {
  const std::string dtype(name_of(type.dtype));
  switch (type.kind) {
    case Type::Kind::Tensor: return dtype + to_string(type.shape);
    case Type::Kind::UnrankedTensor: return dtype + "[...]";
    case Type::Kind::Sequence: return "sequence<" + dtype + ">";
    default: return "optional<" + dtype + ">";
  }
}

std::string to_string(const Body& body, int indent) {
  std::string text;
  int id = 0;
  for (const Instruction& instruction : body.instructions) {
    text += line(indent, fmt::format("%{} = {}{} : {}", id++, name_of(instruction.op), operands_of(body, instruction),
                                     name_of(instruction.type)));
  }
  return text;
}

std::string to_string(const Graph& graph, const Node& node, int indent) {
  std::string head = node.outputs.empty() ? "" : declarations(graph, node.outputs) + " = ";
  head += fmt::format("{}({}){}", name_of(node.primitive), names(node.inputs), attributes_of(node));
  if (node.anchor() != nullptr && node.anchor()->has_bias) head += " bias";
  if (const auto* matmul = node.as<MatMul>(); matmul != nullptr && matmul->pairing != MatMul::Pairing::None)
    head += matmul->pairing == MatMul::Pairing::Gated ? " gated" : " crossed";
  head += defined(node.defines);
  if (!node.origins.empty()) head += "  # " + joined(node.origins, [](const std::string& origin) { return origin; });
  std::string text = line(indent, head);
  if (node.body() != nullptr) text += to_string(*node.body(), indent + 2);
  for (const Graph* region : node.regions()) text += to_string(*region, indent + 2);
  return text;
}

std::string to_string(const Graph& graph, int indent) {
  std::string text =
      line(indent, fmt::format("graph({}){}", declarations(graph, graph.inputs), defined(graph.defines)));
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.constant(id) != nullptr) text += line(indent + 2, declarations(graph, {id}) + " = constant");
  }
  for (const Node& node : graph.nodes) text += to_string(graph, node, indent + 2);
  return text + line(indent + 2, "return " + names(graph.outputs));
}

}  // namespace smelt::ir
