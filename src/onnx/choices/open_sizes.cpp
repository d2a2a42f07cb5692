#include "onnx/choices/open_sizes.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "onnx/lower.hpp"
#include "onnx/ops/axes.hpp"
#include "onnx/ops/containers.hpp"
#include "onnx/regions.hpp"
#include "onnx/scope.hpp"

namespace smelt::onnx {
namespace {

constexpr int kHighestRank = 5;
constexpr int kHighestRareRank = 8;
constexpr int kLongestList = 10;
constexpr int kMostNewAxes = 3;
// Choices multiply, so later ones take a single rank.
constexpr std::size_t kMostFreeRanks = 2;

using Case = std::function<Values(Context&, int value)>;

// The first `most` of the candidates for which `lower` succeeds.
std::vector<int> suitable(Context& c, const std::vector<int>& candidates, std::size_t most, const Case& lower) {
  std::vector<int> found;
  for (const int value : candidates) {
    if (found.size() < most && can_lower(c, [&](Context& inner) { return lower(inner, value); })) {
      found.push_back(value);
    }
  }
  return found;
}

Values choose(Context& c, const Expr& actual, std::span<const int> values, const Case& lower) {
  if (values.size() == 1) return lower(c, values.front());
  return add_if(
      c, c.scalar(is_equal(actual, values.front()), DType::Bool),
      [&](Context& inner) { return lower(inner, values.front()); },
      [&](Context& inner) { return choose(inner, actual, values.subspan(1), lower); });
}

Expr is_among(const Expr& actual, const std::vector<int>& values) {
  Expr found;
  for (const int value : values) found = max(found, is_equal(actual, value));
  return found;
}

bool is_unranked(const Scope& scope, const std::string& name) {
  const Scope* owner = scope.owner_of(name);
  const ValueId value = owner != nullptr ? owner->names.at(name) : Scope::kAbsent;
  return value != Scope::kAbsent && owner->region->graph.type(value).kind == ir::Type::Kind::UnrankedTensor;
}

class ChosenRank {
 public:
  ChosenRank(std::vector<int>& ranks, int rank) : ranks_(ranks) { ranks_.push_back(rank); }
  ChosenRank(const ChosenRank&) = delete;
  ChosenRank& operator=(const ChosenRank&) = delete;
  ~ChosenRank() { ranks_.pop_back(); }

 private:
  std::vector<int>& ranks_;
};

}  // namespace

std::optional<std::string> unranked_operand(const Scope& scope, const NodeProto& node) {
  static const std::set<std::string_view> kOnlyPassOn = {
      "Identity", "Optional", "OptionalGetElement", "OptionalHasElement", "SequenceConstruct", "SequenceInsert"};
  if (kOnlyPassOn.contains(node.op_type)) return std::nullopt;
  for (const std::string& name : names_read_by(node)) {
    if (is_unranked(scope, name)) return name;
  }
  return std::nullopt;
}

Values lower_for_each_rank(Scope& scope, const std::string& name, const GraphProto& rest) {
  std::vector<int>& chosen = scope.region->state.chosen_ranks;
  const Case with_rank = [&](Context& inner, int rank) {
    const ChosenRank entry(chosen, rank);
    Scope ranked = inner.scope().child(*inner.scope().region);
    const ValueId x = inner.scope().look_up(name);
    ranked.names[name] =
        call_for_tensor(inner, {"with_rank"}, {x}, inner.dtype(x), Shape(static_cast<std::size_t>(rank), kAnySize));
    return lower_graph(ranked, rest);
  };
  Context c(scope, rest.nodes.front());
  std::vector<int> ranks = axis_range(0, kHighestRank + 1);
  const bool is_free = chosen.size() < kMostFreeRanks;
  if (!is_free) std::ranges::rotate(ranks, ranks.begin() + chosen.back());
  ranks = suitable(c, ranks, is_free ? ranks.size() : 1, with_rank);
  if (ranks.empty()) ranks = suitable(c, axis_range(kHighestRank + 1, kHighestRareRank + 1), 1, with_rank);
  // Nothing suits, so this fails and says why.
  if (ranks.empty()) return with_rank(c, 4);

  const Expr rank = c.integer(c.add(ir::HostCall{"rank_of"}, {scope.look_up(name)}, {DType::I64}));
  c.require(is_among(rank, ranks) - 1,
            fmt::format("'{}' has rank {{}}, but the engine was built for rank {}. The model declares none: if that "
                        "rank is right, name the shapes of the inputs when building",
                        name, fmt::join(ranks, ", ")),
            {rank});
  return choose(c, rank, ranks, with_rank);
}

Values lower_for_each_length(Context& c, ValueId list, const std::function<Values(Context&)>& lower) {
  int position = 0;
  while (position < c.input_count() && !(c.has_input(position) && c.any_input(position) == list)) ++position;
  if (position == c.input_count() || c.rank(list) == 0 || c.shape(list).back().is_constant()) {
    c.unsupported("a list of sizes or axes has the shape {}, but must be short", to_string(c.shape(list)));
  }
  const std::string& name = nth(c.node().inputs, position);
  // These two would otherwise have thousands of cases.
  const std::vector<int> positions = c.node().op_type == "Slice" ? axis_range(1, 5) : std::vector{position};
  const int longest = c.node().op_type == "Unsqueeze" ? kMostNewAxes : kLongestList;
  const Case with_length = [&](Context& inner, int length) {
    Scope scope = inner.scope().child(*inner.scope().region);
    for (const int list_position : positions) {
      if (!c.has_input(list_position)) continue;
      const ValueId given = inner.input(list_position);
      scope.names[nth(c.node().inputs, list_position)] =
          inner.conform(given, with(inner.shape(given), inner.rank(given) - 1, length), "a list");
    }
    Context fixed(scope, c.node());
    return lower(fixed);
  };
  const std::vector<int> candidates = axis_range(0, longest + 1);
  const std::vector<int> lengths = suitable(c, candidates, candidates.size(), with_length);
  if (lengths.empty()) return with_length(c, 1);
  const Expr length = c.shape(list).back();
  c.require(is_among(length, lengths) - 1,
            fmt::format("'{}' has {{}} entries, but must have {}", name, fmt::join(lengths, ", ")), {length});
  return choose(c, length, lengths, with_length);
}

}  // namespace smelt::onnx
