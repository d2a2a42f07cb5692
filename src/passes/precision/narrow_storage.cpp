#include "passes/precision/narrow_storage.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/analysis.hpp"
#include "ir/builder.hpp"
#include "passes/analysis/captures.hpp"
#include "passes/analysis/coordinates.hpp"
#include "passes/analysis/estimate.hpp"
#include "passes/analysis/faint_channels.hpp"
#include "passes/analysis/value_ranges.hpp"
#include "passes/fusion/expand_attention.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/precision/overflow.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::Op;
using ir::ValueId;

// A result with so many times fewer elements than its source costs nothing to keep whole.
constexpr double kSummaryRatio = 16;

// The back end rounds a constant of up to this rank as it uploads it.
constexpr int kMostRepackedAxes = 8;

// A maximum inside a Map marks a softmax.
bool is_softmax(const Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && map->body.instructions.back().op != Op::ReduceMax &&
         std::ranges::count(map->body.instructions, Op::ReduceMax, &ir::Instruction::op) > 0;
}

// A pinned product keeps an attention from being fused, so each of its products needs a pin.
std::set<std::string> names_to_pin(const Node& node) {
  std::set<std::string> names;
  for (const std::string& origin : node.origins) {
    if (names.empty() || node.as<ir::Attention>() != nullptr) names.emplace(node_name_in(origin));
  }
  return names;
}

// The store rounds, and not a Cast before it, so that the kernel can tell an overflow from an infinity that it read.
ValueId stored_as(ir::Builder& builder, ValueId value, DType type) {
  return builder.map(type, builder.shape(value),
                     [&](ir::BodyBuilder& b, const ir::Index& at) { return b.load(value, at); });
}

class Narrower {
 public:
  Narrower(ir::Graph& graph, const NarrowingRules& rules)
      : graph_(graph), rules_(rules), uses_(graph), facts_(graph.values.size()) {
    const std::vector<bool> overflowed = find_overflowed(graph, rules.widened);
    const std::vector<bool> coordinates = find_coordinates(graph);
    const std::vector<Range> ranges = estimate_ranges(graph);
    const std::vector<bool> faint = find_magnified_faint_channels(graph, ranges);
    for (std::size_t id = 0; id < facts_.size(); ++id) {
      facts_[id].has_overflowed = overflowed[id];
      facts_[id].is_out_of_range =
          overflowed[id] || !fits(ranges[id], rules.type) || (faint[id] && rules.type == DType::F16);
      facts_[id].is_coordinate = coordinates[id];
      facts_[id].is_guess = ranges[id].is_guess;
      facts_[id].is_steep = ranges[id].is_steep;
    }
  }

  /// The results of the attentions whose factors need a type that no fused kernel takes.
  std::set<ValueId> attentions_to_expand() {
    std::set<ValueId> results;
    for (const Node& node : graph_.nodes) {
      if (node.as<ir::Attention>() == nullptr || factor_type(node) == rules_.type) continue;
      if (!rules_.takes_attention(node, factor_type(node))) results.insert(node.outputs.front());
    }
    return results;
  }

  void run() {
    for (const ValueId output : graph_.outputs) facts(output).must_stay = true;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) note_wishes(*node);
    for (Node& node : std::exchange(graph_.nodes, {})) emit(std::move(node));
  }

 private:
  struct Facts {
    bool is_out_of_range = false;
    bool has_overflowed = false;  // in a run, where the rest is an estimate
    bool is_guess = false;
    bool is_steep = false;
    bool is_moved = false;  // a view or a concatenation
    // What its readers make of it.
    bool must_stay = false;
    bool is_factor = false;  // of a narrow product, or a piece of one
    bool is_coordinate = false;
    bool is_scores = false;
    bool is_reduced = false;
    bool reaches_product = false;
    std::set<std::string> products;  // the names of those that it is a factor of
    // What was decided.
    bool is_kept = false;  // F32 for a reason, which a concatenation must respect
    bool is_narrowed = false;
  };

  Facts& facts(ValueId value) { return facts_[static_cast<std::size_t>(value)]; }

  DType factor_type(const Node& node) {
    if (rules_.pins.covers_product(node)) return DType::F32;
    const auto factors = std::span(node.inputs).first(factor_count(node));
    if (std::ranges::none_of(factors, [&](ValueId x) { return facts(x).is_out_of_range; })) return rules_.type;
    // BF16 is as fast, but scores that large would be off by whole units.
    const bool takes_bf16 = node.as<ir::Attention>() != nullptr && rules_.takes_attention(node, DType::BF16) &&
                            std::ranges::none_of(factors, [&](ValueId x) { return facts(x).has_overflowed; });
    return takes_bf16 ? DType::BF16 : DType::F32;
  }

  // Attention's scores and softmax are in F32 anyway, and it is not matched where a product is pinned.
  bool is_pinned(const Node& node) const { return node.as<ir::Attention>() == nullptr && rules_.pins.covers(node); }

  void note_wishes(const Node& node) {
    const Facts result = facts(node.outputs.front());
    const bool moves = node.as<ir::Concat>() != nullptr || ir::movement_of(graph_, node) != nullptr;
    const bool is_narrow = factor_type(node) == rules_.type;
    const bool pinned = is_pinned(node);
    facts(node.outputs.front()).must_stay |= pinned || rules_.pins.covers_product(node);
    facts(node.outputs.front()).is_moved = moves;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      Facts& input = facts(node.inputs[slot]);
      const bool is_factor = slot < factor_count(node);
      input.is_factor |= is_factor ? is_narrow : moves && result.is_factor;
      input.must_stay |= is_factor ? !is_narrow : pinned;
      input.is_scores |= is_softmax(node) || (moves && result.is_scores);
      input.is_reduced |= (node.body() != nullptr && has_reduction(*node.body())) || (moves && result.is_reduced);
      input.reaches_product |= is_factor || result.reaches_product || !node.regions().empty();
      if (is_factor) input.products.merge(names_to_pin(node));
      if (moves) {
        input.products.insert(result.products.begin(), result.products.end());
        input.must_stay |= result.must_stay && uses_.sole_user(node.inputs[slot]) >= 0;
      } else if (node.body() == nullptr && !is_capture(node, slot)) {
        input.must_stay = true;
      }
    }
  }

  bool is_wide_data(ValueId value) const {
    return graph_.dtype(value) == DType::F32 && graph_.constant(value) == nullptr;
  }

  // As a detector's head does with its grid of anchors.
  bool adds_positions(const Node& anchor) const {
    return std::ranges::any_of(anchor.body()->instructions, [&](const ir::Instruction& x) {
      if (x.op != Op::Load) return x.op == Op::Index;
      const Tensor* constant = graph_.constant(anchor.inputs[static_cast<std::size_t>(x.operand)]);
      return constant != nullptr && std::ranges::count_if(constant->shape(), [](auto size) { return size > 1; }) > 1;
    });
  }

  bool is_summary(const Node& node) const {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr) return false;
    // A bare sum may be a part of a mean, and far larger than it.
    if (map->body.instructions.back().op == Op::ReduceSum) return true;
    const double size = count_when_long(graph_.shape(node.outputs.front()));
    return count_when_long(map->reduced) > kSummaryRatio && std::ranges::any_of(node.inputs, [&](ValueId x) {
             return count_when_long(graph_.shape(x)) > kSummaryRatio * size;
           });
  }

  // Reasons that give way to a reader that rounds the tensor anyway.
  bool is_better_wide(const Node& node) {
    const Facts& result = facts(node.outputs.front());
    if (result.is_moved) {
      return std::ranges::any_of(node.inputs, [&](ValueId piece) { return facts(piece).is_kept; });
    }
    if (node.as<ir::Attention>() != nullptr) return false;
    if (is_summary(node) || result.is_guess || (result.is_steep && result.is_reduced)) return true;
    // Scores and correlations.
    if (node.as<ir::MatMul>() != nullptr && graph_.type(node.inputs[1]).rank() > 2 &&
        !graph_.constant(node.inputs[1])) {
      return true;
    }
    // What is added to scores from outside this graph may well be a mask.
    const auto others = std::span(node.inputs).subspan(factor_count(node));
    if (result.is_scores && std::ranges::any_of(others, [&](ValueId x) { return is_wide_data(x); })) return true;
    // What follows the last products decodes their results, into pixels for one, and is little work.
    return !result.reaches_product && (node.anchor() != nullptr ? adds_positions(node) : !is_softmax(node));
  }

  void choose_storage(const Node& node) {
    const ValueId value = node.outputs.front();
    Facts& result = facts(value);
    if (graph_.dtype(value) != DType::F32 || (node.body() == nullptr && node.as<ir::Concat>() == nullptr)) return;
    result.is_kept = result.is_out_of_range || result.is_coordinate || (!result.is_factor && is_better_wide(node));
    if (result.is_kept || result.must_stay) return;
    result.is_narrowed = result.is_factor || factor_count(node) > 0 ||
                         std::ranges::any_of(node.inputs, [&](ValueId input) { return facts(input).is_narrowed; });
    if (!result.is_narrowed) return;
    graph_.values[static_cast<std::size_t>(value)].type.dtype = rules_.type;
    std::set<std::string> pins = names_to_pin(node);
    pins.insert(result.products.begin(), result.products.end());
    mark(value, name_of_result(node), pins);
  }

  void mark(ValueId value, std::string name, const std::set<std::string>& pins) {
    graph_.values[static_cast<std::size_t>(value)].narrowing =
        std::make_shared<ir::Narrowing>(ir::Narrowing{std::move(name), {pins.begin(), pins.end()}});
  }

  ValueId as_factor(ir::Builder& builder, const Node& product, ValueId value, DType type) {
    if (graph_.dtype(value) != DType::F32 && !facts(value).is_narrowed) return value;
    if (graph_.dtype(value) == type) return value;
    const auto [entry, is_new] = twins_.emplace(std::pair(value, type), -1);
    if (is_new && graph_.constant(value) != nullptr && graph_.type(value).rank() <= kMostRepackedAxes) {
      entry->second = graph_.add_constant(*graph_.constant(value));
      graph_.values.back().type.dtype = type;
    } else if (is_new) {
      entry->second = stored_as(builder, value, type);
      if (type != DType::F32) mark(entry->second, name_of_factors(product), facts(value).products);
    }
    return entry->second;
  }

  // Each cast is later written straight into its place in the whole.
  void convert_pieces(ir::Builder& builder, Node& concat) {
    const ir::ValueInfo whole = graph_.values[static_cast<std::size_t>(concat.outputs.front())];
    for (ValueId& piece : concat.inputs) {
      if (graph_.dtype(piece) == whole.type.dtype) continue;
      piece = stored_as(builder, piece, whole.type.dtype);
      graph_.values[static_cast<std::size_t>(piece)].narrowing = whole.narrowing;
    }
  }

  void emit(Node node) {
    ir::Builder builder(graph_);
    builder.set_origins(node.origins);
    choose_storage(node);
    const DType type = factor_type(node);
    for (ValueId& factor : std::span(node.inputs).first(factor_count(node)))
      factor = as_factor(builder, node, factor, type);
    if (node.as<ir::Concat>() != nullptr) convert_pieces(builder, node);
    const ValueId result = node.outputs.front();
    // Attention writes its factors' type.
    const bool converts = node.as<ir::Attention>() != nullptr && graph_.dtype(result) != type;
    if (converts) node.outputs = {graph_.add_value({type, graph_.shape(result)})};
    graph_.nodes.push_back(node);
    if (converts) {
      stored_as(builder, node.outputs.front(), graph_.dtype(result));
      graph_.nodes.back().outputs = {result};
    }
  }

  ir::Graph& graph_;
  const NarrowingRules& rules_;
  ir::UseIndex uses_;
  std::vector<Facts> facts_;
  std::map<std::pair<ValueId, DType>, ValueId> twins_;
};

}  // namespace

bool has_own_half_products(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.anchor() != nullptr && is_float(graph.dtype(node.inputs[0])) &&
           bits_of(graph.dtype(node.inputs[0])) == 16;
  });
}

void narrow_storage(ir::Graph& graph, const NarrowingRules& rules) {
  Narrower narrower(graph, rules);
  const std::set<ValueId> too_wide = narrower.attentions_to_expand();
  if (too_wide.empty()) return narrower.run();
  expand_attention(graph, [&](const Node& node) { return too_wide.contains(node.outputs.front()); });
  narrow_storage(graph, rules);
}

}  // namespace smelt::passes
