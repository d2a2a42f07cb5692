#include "compiler/quantize/calibration/assumed_ranges.hpp"

#include <algorithm>
#include <optional>

#include "compiler/quantize/patterns.hpp"
#include "compiler/quantize/placement.hpp"
#include "ir/analysis.hpp"

namespace smelt::quantize {
namespace {

bool is_never_negative(const ir::Body& body, int id) {
  const auto holds = [&](int arg) { return is_never_negative(body, arg); };
  const ir::Instruction& result = body[id];
  if (result.op == ir::Op::Constant) return is_float(result.type) && result.float_value() >= 0;
  // Only as deep as a ReLU or a clip goes.
  if (result.op == ir::Op::Min)
    return body[result.args[1]].op == ir::Op::Constant && std::ranges::all_of(result.args, holds);
  const auto is_floor = [&](int arg) { return body[arg].op == ir::Op::Constant && holds(arg); };
  return result.op == ir::Op::Max && std::ranges::any_of(result.args, is_floor);
}

/// By value.
std::vector<bool> never_negative(const ir::Graph& graph) {
  std::vector<bool> known(graph.values.size());
  const auto is_known = [&](ir::ValueId value) -> bool { return known[static_cast<std::size_t>(value)]; };
  for (const ir::Node& node : graph.nodes) {
    if (only_selects(graph, node)) {
      known[static_cast<std::size_t>(node.outputs[0])] = std::ranges::all_of(node.inputs, is_known);
    } else if (node.as<ir::Map>() != nullptr) {
      known[static_cast<std::size_t>(node.outputs[0])] = is_never_negative(*node.body(), node.body()->result());
    }
  }
  return known;
}

template <class RangeOf>
Calibration assume(const ir::Graph& graph, const Products& products, const RangeOf& range_of) {
  const std::vector<std::string> labels = tensor_labels(graph);
  const std::vector<bool> is_unsigned = never_negative(graph);
  Calibration calibration;
  for (const Group& group : place(graph, products, true).groups) {
    for (const ir::ValueId value : group.measured) {
      std::optional<Range> range = range_of(value, group);
      if (!range) continue;
      if (is_unsigned[static_cast<std::size_t>(value)]) std::ranges::fill(range->low, 0);
      calibration.ranges[labels[static_cast<std::size_t>(value)]] = *std::move(range);
    }
  }
  return calibration;
}

}  // namespace

Calibration made_up_calibration(const ir::Graph& graph, const Products& products) {
  constexpr float kPeak = 8;
  return assume(graph, products, [&](ir::ValueId value, const Group& group) {
    const ir::Expr& channels = graph.shape(value)[static_cast<std::size_t>(group.axis)];
    Range range{.peak = kPeak};
    for (std::int64_t c = 0; c < (group.is_by_channel ? channels.as_constant().value_or(1) : 1); ++c) {
      range.high.push_back(kPeak - static_cast<float>((c + value) % 7));
      range.low.push_back(group.takes_offsets ? 2 - kPeak : -range.high.back());
    }
    return std::optional(range);
  });
}

Calibration calibration_from_peaks(const ir::Graph& graph, const Products& products,
                                   const std::map<std::string, float>& peaks) {
  const ir::UseIndex uses(graph);
  return assume(graph, products, [&](ir::ValueId value, const Group&) -> std::optional<Range> {
    while (true) {
      const auto found = peaks.find(graph.values[static_cast<std::size_t>(value)].name);
      if (found != peaks.end()) return Range{{-found->second}, {found->second}, found->second};
      if (uses.producer(value) < 0) return std::nullopt;
      const ir::Node& producer = node_at(graph, uses.producer(value));
      if (producer.inputs.size() != 1 || !only_selects(graph, producer)) return std::nullopt;
      value = producer.inputs[0];
    }
  });
}

}  // namespace smelt::quantize
