#include "passes/narrow_storage.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "ir/analysis.hpp"
#include "ir/builder.hpp"
#include "passes/captures.hpp"
#include "passes/estimate.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

// A result with so many times fewer elements than its source costs nothing to keep whole.
constexpr double kSummaryRatio = 16;

// The back end rounds a constant of up to this rank as it uploads it.
constexpr int kMostRepackedAxes = 8;

bool exceeds_fp16(double value) { return std::isfinite(value) && std::abs(value) > 65504; }

std::size_t factor_count(const Node& node) { return node.as<ir::Attention>() ? 3 : node.anchor() ? 2 : 0; }

// A maximum inside a Map marks a softmax, which brings a mask's range back down.
bool is_softmax(const Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && map->body.instructions.back().op != ir::Op::ReduceMax &&
         std::ranges::count(map->body.instructions, ir::Op::ReduceMax, &ir::Instruction::op) > 0;
}

class Narrower {
 public:
  Narrower(ir::Graph& graph, DType narrow)
      : graph_(graph), narrow_(narrow), uses_(graph), facts_(graph.values.size()) {}

  void run() {
    for (const ValueId output : graph_.outputs) facts(output).pinned = true;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) note_wishes(*node);
    for (Node& node : std::exchange(graph_.nodes, {})) emit(std::move(node));
  }

 private:
  struct Facts {
    bool pinned = false;  // must stay F32
    bool wanted = false;  // is a factor, or a piece of one
    bool huge = false;    // may hold values beyond FP16's range
    bool scores = false;  // is read by a softmax
    bool narrowed = false;
  };

  Facts& facts(ValueId value) { return facts_[static_cast<std::size_t>(value)]; }

  void note_wishes(const Node& node) {
    const bool is_concat = node.as<ir::Concat>() != nullptr;
    const bool is_view = ir::movement_of(graph_, node) != nullptr;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      Facts& input = facts(node.inputs[slot]);
      input.wanted |= slot < factor_count(node) || ((is_concat || is_view) && facts(node.outputs.front()).wanted);
      input.scores |= is_softmax(node) || (is_view && facts(node.outputs.front()).scores);
      if (is_concat || is_view) {
        input.pinned |= facts(node.outputs.front()).pinned && uses_.sole_user(node.inputs[slot]) >= 0;
      } else if (node.body() == nullptr && !is_capture(node, slot)) {
        input.pinned = true;
      }
    }
  }

  bool is_wide_data(ValueId value) const {
    return graph_.dtype(value) == DType::F32 && graph_.constant(value) == nullptr;
  }

  bool is_huge(ValueId value) {
    const Tensor* constant = graph_.constant(value);
    if (constant == nullptr || constant->dtype() != DType::F32) return facts(value).huge;
    return std::ranges::any_of(constant->elements<const float>(), exceeds_fp16);
  }

  // What is added to scores from outside this graph may well be a mask.
  bool makes_huge(const Node& node) {
    if (narrow_ != DType::F16 || node.as<ir::Attention>() != nullptr || is_softmax(node)) return false;
    const bool are_scores = facts(node.outputs.front()).scores;
    bool huge = std::any_of(node.inputs.begin() + static_cast<std::ptrdiff_t>(factor_count(node)), node.inputs.end(),
                            [&](ValueId input) { return is_huge(input) || (are_scores && is_wide_data(input)); });
    if (node.body() == nullptr) return huge;
    for (const ir::Instruction& instruction : node.body()->instructions) {
      huge |=
          instruction.op == ir::Op::Constant && is_float(instruction.type) && exceeds_fp16(instruction.float_value());
    }
    return huge;
  }

  bool should_narrow(const Node& node) {
    const ValueId result = node.outputs.front();
    if (facts(result).pinned || facts(result).huge || (!node.body() && !node.as<ir::Concat>())) return false;
    if (facts(result).wanted || factor_count(node) > 0) return true;
    const double size = typical_count(graph_.shape(result));
    const auto* map = node.as<ir::Map>();
    // A bare sum may be a part of a mean, and far larger than it.
    if (map != nullptr && map->body.instructions.back().op == ir::Op::ReduceSum) return false;
    if (map != nullptr && typical_count(map->reduced) > kSummaryRatio &&
        std::ranges::any_of(node.inputs,
                            [&](ValueId x) { return typical_count(graph_.shape(x)) > kSummaryRatio * size; })) {
      return false;
    }
    return std::ranges::any_of(node.inputs, [&](ValueId input) { return facts(input).narrowed; });
  }

  ValueId narrowed_factor(ir::Builder& builder, ValueId value) {
    if (graph_.dtype(value) != DType::F32) return value;
    const auto [entry, is_new] = twins_.emplace(value, -1);
    if (is_new && graph_.constant(value) != nullptr && graph_.type(value).rank() <= kMostRepackedAxes) {
      entry->second = graph_.add_constant(*graph_.constant(value));
      graph_.values.back().type.dtype = narrow_;
    } else if (is_new) {
      entry->second = builder.cast(value, narrow_);
    }
    return entry->second;
  }

  void emit(Node node) {
    ir::Builder builder(graph_);
    builder.set_origins(node.origins);
    const ValueId result = node.outputs.front();
    facts(result).huge = makes_huge(node);
    if (graph_.dtype(result) == DType::F32 && should_narrow(node)) {
      facts(result).narrowed = true;
      graph_.values[static_cast<std::size_t>(result)].type.dtype = narrow_;
    }
    for (std::size_t slot = 0; slot < factor_count(node); ++slot) {
      node.inputs[slot] = narrowed_factor(builder, node.inputs[slot]);
    }
    const bool widens = node.as<ir::Attention>() != nullptr && graph_.dtype(result) == DType::F32;
    if (widens) node.outputs = {graph_.add_value({narrow_, graph_.shape(result)})};
    graph_.nodes.push_back(node);
    if (widens) {
      builder.cast(node.outputs.front(), DType::F32);
      graph_.nodes.back().outputs = {result};
    }
  }

  ir::Graph& graph_;
  DType narrow_;
  ir::UseIndex uses_;
  std::vector<Facts> facts_;
  std::map<ValueId, ValueId> twins_;
};

}  // namespace

void narrow_storage(ir::Graph& graph, DType narrow) { Narrower(graph, narrow).run(); }

}  // namespace smelt::passes
