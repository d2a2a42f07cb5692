#include "passes/fusion/inline_maps.hpp"

#include <algorithm>
#include <set>

#include "ir/analysis.hpp"
#include "ir/magnitude.hpp"
#include "passes/analysis/estimate.hpp"
#include "passes/analysis/indices.hpp"
#include "passes/analysis/invert.hpp"
#include "passes/analysis/saturation.hpp"
#include "passes/canonical/remove_dead_code.hpp"
#include "passes/origins.hpp"

namespace smelt::passes {
namespace {

using ir::Map;
using ir::Node;
using ir::ValueId;

// Bounds on a fused body, which keep kernels quick to compile and their argument lists short.
constexpr std::size_t kMostInstructions = 192;
constexpr std::size_t kMostOperands = 24;
constexpr std::size_t kMostCoordinatesInIndex = 512;
// Each attempt copies the consumer, so one that reads this many is left alone.
constexpr std::size_t kMostOperandsOfConsumer = 256;
// Arithmetic that is cheaper to repeat than a trip through memory.
constexpr int kCheapCost = 3;
// A row of a reduction is one block's work on a GPU.
constexpr double kLongestRow = 16384;
constexpr double kFewestLongRows = 4;
// Longer rows may have to be split, which a norm allows and a sum over it does not.
constexpr double kLongestSummedRow = 1024;
// Of a small Map. Each repeats its work.
constexpr std::size_t kMostReaders = 3;

bool has_check(const ir::Body& body) { return !body.messages.empty(); }

bool is_cheap(const ir::Body& body) { return arithmetic_cost(body) <= kCheapCost && !has_check(body); }

// Two kernels might make different multiply-adds of it, and then disagree about, say, its floor.
bool may_contract(const ir::Body& body) {
  const auto has = [&](ir::Op op) {
    return std::ranges::any_of(body.instructions,
                               [&](const ir::Instruction& x) { return x.op == op && is_float(x.type); });
  };
  return has(ir::Op::Mul) && (has(ir::Op::Add) || has(ir::Op::Sub));
}

// An index that repeats its coordinate, as a reflection does, multiplies with each one that it is composed with.
std::size_t coordinate_count(const ir::Body& body) {
  std::size_t most = 0;
  for (const ir::Instruction& instruction : body.instructions) {
    for (const ir::Expr& index : instruction.index) {
      std::size_t count = 0;
      for_each_leaf(index, [&](const ir::Atom& leaf) { count += leaf.kind == ir::AtomKind::Coord ? 1 : 0; });
      most = std::max(most, count);
    }
  }
  return most;
}

std::vector<int> loads_of(const Node& node, ValueId value) {
  const ir::Body& body = *node.body();
  std::vector<int> loads;
  for (int id = 0; id <= body.result(); ++id) {
    if (body[id].op == ir::Op::Load && node.inputs[static_cast<std::size_t>(body[id].operand)] == value) {
      loads.push_back(id);
    }
  }
  return loads;
}

// The coordinates of `loop`, which count from `first`, that serve as those of `other`: a loop that differs from it in
// axes of length 1 at most.
std::optional<ir::Index> as_coords_of(const ir::Shape& other, const ir::Shape& loop, int first) {
  ir::Index coords;
  std::size_t axis = 0;
  for (const ir::Expr& extent : other) {
    while (extent != 1 && axis < loop.size() && loop[axis] == 1) ++axis;
    if (extent != 1 && (axis == loop.size() || loop[axis] != extent)) return std::nullopt;
    coords.push_back(extent == 1 ? ir::Expr(0) : ir::coords_of(loop, first)[axis++]);
  }
  return ir::product(other) == ir::product(loop) ? std::optional(coords) : std::nullopt;
}

class Inliner {
 public:
  Inliner(ir::Graph& graph, Inlining level) : graph_(graph), level_(level), uses_(graph) {
    for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
      users_.emplace_back(uses_.users(value).begin(), uses_.users(value).end());
    }
  }

  // Last to first, so that both sides of a diamond have joined their consumer before their source is judged.
  bool run() {
    for (int position = static_cast<int>(graph_.nodes.size()) - 1; position >= 0; --position) visit(position);
    return changed_;
  }

 private:
  void visit(int position) {
    const Node& producer = node(position);
    if (producer.as<Map>() == nullptr || !producer.defines.empty()) return;
    const ValueId value = producer.outputs.front();
    if (graph_.dtype(value) == DType::String) return;
    const std::set<int> readers = users(value);
    const bool sole = readers.size() == 1 && !uses_.is_output(value);
    const bool saves_launch = level_ == Inlining::All && is_cheaper_than_its_launch(producer, readers);
    for (const int user : readers) {
      if (node(user).as<Map>() != nullptr && (saves_launch || pays(producer, node(user), sole)))
        move_into(producer, user);
    }
    if (!users(value).empty() || uses_.is_output(value)) return;
    for (const ValueId input : producer.inputs) users(input).erase(position);
    // A variance that has joined its root goes on to the division, before what they both read is judged.
    if (sole && has_reduction(*producer.body())) visit(*readers.begin());
  }

  Node& node(int position) { return graph_.nodes[static_cast<std::size_t>(position)]; }
  std::set<int>& users(ValueId value) { return users_[static_cast<std::size_t>(value)]; }

  ir::Shape loop_extents(const Node& map) const {
    ir::Shape extents = graph_.shape(map.outputs.front());
    extents.insert(extents.end(), map.as<Map>()->reduced.begin(), map.as<Map>()->reduced.end());
    return extents;
  }

  std::uint64_t row_axes(const Node& map) const {
    return row_mask(*map.body(), graph_.type(map.outputs.front()).rank());
  }

  // The number of distinct reductions that a Map computes.
  double row_count(const Node& map) const {
    return likely_count(graph_, graph_.shape(map.outputs.front()), row_axes(map));
  }

  bool is_cheaper_than_its_launch(const Node& producer, const std::set<int>& readers) {
    const auto is_small = [&](int position) {
      const Node& reader = node(position);
      return reader.as<Map>() != nullptr && !has_reduction(*reader.body()) && reader.inputs.size() <= kMostOperands &&
             likely_count(graph_, graph_.shape(reader.outputs.front())) <= kSmallMap;
    };
    return is_cheap(*producer.body()) && !has_reduction(*producer.body()) && !ends_a_norm(producer) &&
           !uses_.is_output(producer.outputs.front()) &&
           readers.size() <= (may_contract(*producer.body()) ? 1 : kMostReaders) &&
           std::ranges::all_of(readers, is_small);
  }

  // It belongs in that product's epilogue, whose result is then stored in a quarter of the bytes.
  bool quantizes_a_product(const Node& map) const {
    const auto is_product = [&](ValueId input) {
      const int producer = uses_.producer(input);
      return producer >= 0 && graph_.nodes[static_cast<std::size_t>(producer)].anchor() != nullptr;
    };
    // The Map that scales an 8-bit product's sums may not have joined it yet.
    const auto scales_a_product = [&](ValueId input) {
      const int producer = uses_.producer(input);
      const Node* scaling = producer >= 0 ? &graph_.nodes[static_cast<std::size_t>(producer)] : nullptr;
      return scaling != nullptr && scaling->as<Map>() != nullptr && uses_.sole_user(input) >= 0 &&
             std::ranges::any_of(scaling->inputs, is_product);
    };
    return saturated_steps(*map.body(), map.body()->result()) &&
           (std::ranges::any_of(map.inputs, is_product) || std::ranges::any_of(map.inputs, scales_a_product));
  }

  // Whether it reads a statistic of its own rows. That can only join it while it has its own shape.
  bool ends_a_norm(const Node& map) const {
    const double count = likely_count(graph_, graph_.shape(map.outputs.front()));
    return std::ranges::any_of(map.inputs, [&](ValueId input) {
      const Node* statistic = nullptr;
      for (ValueId value = input; uses_.producer(value) >= 0 && uses_.sole_user(value) >= 0;
           value = statistic->inputs[0]) {
        statistic = &graph_.nodes[static_cast<std::size_t>(uses_.producer(value))];
        if (statistic->as<Map>() == nullptr) return false;
        if (has_reduction(*statistic->body()) || statistic->inputs.size() != 1 ||
            graph_.shape(statistic->inputs[0]) != graph_.shape(input))
          break;
      }
      const double length = statistic != nullptr ? likely_count(graph_, statistic->as<Map>()->reduced) : 0;
      return length > 1 && length * row_count(*statistic) == count;
    });
  }

  // A norm of long rows is split along its tensor's own axes, which the cropped phases of a transposed convolution
  // hide.
  bool hides_rows_of_norm(const Node& movement, const Node& consumer) const {
    const ValueId value = movement.outputs.front();
    if (likely_count(graph_, consumer.as<Map>()->reduced) < kLongestRow / 4 || loads_of(consumer, value).size() < 2)
      return false;
    const ir::Index& index = (*movement.body())[0].index;
    const ir::Shape& source = graph_.shape(movement.inputs.front());
    return !has_strides(index, source, graph_.shape(value)) && !invert(index, graph_.shape(value), source);
  }

  bool pays(const Node& producer, const Node& consumer, bool sole) const {
    if (consumer.inputs.size() > kMostOperandsOfConsumer) return false;
    if (ir::movement_of(graph_, producer) != nullptr) return !hides_rows_of_norm(producer, consumer);
    if (level_ == Inlining::Movement) return false;
    const ValueId value = producer.outputs.front();
    const ir::Body& body = *consumer.body();
    const std::vector<int> loads = loads_of(consumer, value);
    const ir::Shape& shape = graph_.shape(consumer.outputs.front());
    if (level_ == Inlining::Elementwise) {
      return sole && !quantizes_a_product(producer) && !has_reduction(*producer.body()) && !has_reduction(body) &&
             loads.size() == 1 && shape == graph_.shape(value) && body[loads.front()].index == ir::coords_of(shape);
    }
    if (has_reduction(*producer.body())) return sole && can_share_loop(producer, consumer, loads);
    if (shape != graph_.shape(value) && !has_reduction(body) && ends_a_norm(producer)) return false;
    if (is_cheap(*producer.body()) && producer.inputs.size() <= 1 && (sole || arithmetic_cost(*producer.body()) == 0))
      return true;
    if (!sole || (level_ == Inlining::Sparing && loads.size() > 1 && samples(*producer.body()))) return false;
    const bool reduces = has_reduction(body);
    const double reads = reduces ? std::max(row_count(consumer) * likely_count(graph_, consumer.as<Map>()->reduced),
                                            likely_count(graph_, shape))
                                 : likely_count(graph_, shape) * static_cast<double>(loads.size());
    return reads <= 1.5 * likely_count(graph_, graph_.shape(value));
  }

  bool can_share_loop(const Node& producer, const Node& consumer, const std::vector<int>& loads) const {
    const ir::Body& body = *consumer.body();
    const int rank = graph_.type(consumer.outputs.front()).rank();
    if (loads.size() != 1) return false;
    if (!has_reduction(body)) return true;
    const bool is_term = ir::coord_masks(body, rank)[static_cast<std::size_t>(loads.front())] >> rank != 0;
    if (is_term && !runs_along_row(producer, body[loads.front()], rank)) return false;
    return as_coords_of(producer.as<Map>()->reduced, consumer.as<Map>()->reduced, rank) &&
           row_count(consumer) == row_count(producer);
  }

  // Whether all the terms that `load` gives one reduction share the producer's reductions, which can so come first.
  bool runs_along_row(const Node& producer, const ir::Instruction& load, int rank) const {
    const std::uint64_t rows = row_axes(producer);
    for (std::size_t axis = 0; axis < load.index.size(); ++axis) {
      if ((rows >> axis & 1U) != 0 && load.index[axis].coord_mask() >> rank != 0) return false;
    }
    return level_ == Inlining::All && ir::dependencies_of(load).empty() &&
           likely_count(graph_, producer.as<Map>()->reduced) <= kLongestSummedRow;
  }

  bool keeps_rows(const Node& producer, const Node& fused) const {
    const double rows = row_count(fused);
    const double row_length = likely_count(graph_, graph_.shape(fused.outputs.front())) / rows;
    const double old_length = likely_count(graph_, graph_.shape(producer.outputs.front())) / row_count(producer);
    // A GroupNorm written by hand becomes the one Map that its operator is.
    const bool is_norm = rows >= kFewestLongRows && row_length == likely_count(graph_, producer.as<Map>()->reduced);
    return rows <= row_count(producer) && (is_norm || row_length <= std::max(kLongestRow, old_length));
  }

  void move_into(const Node& producer, int position) {
    Node& consumer = node(position);
    const ValueId value = producer.outputs.front();
    for (const int load : loads_of(consumer, value)) {
      if (!ir::can_compose(graph_, producer, (*consumer.body())[load].index, consumer)) return;
    }
    const bool brings_loop = has_reduction(*producer.body());
    const ir::Shape& reduced =
        (brings_loop && !has_reduction(*consumer.body()) ? producer : consumer).as<Map>()->reduced;
    const ir::Index reduced_coords = as_coords_of(brings_loop ? producer.as<Map>()->reduced : reduced, reduced,
                                                  graph_.type(consumer.outputs.front()).rank())
                                         .value();
    ir::BodyBuilder builder(graph_);
    const auto hook = [&](ValueId read, ir::Index index, std::optional<ir::Scalar> guard) -> std::optional<ir::Scalar> {
      if (read != value) return std::nullopt;
      index.insert(index.end(), reduced_coords.begin(), reduced_coords.end());
      const ir::Scalar result =
          as_if_stored(builder.splice(*producer.body(), producer.inputs, index, guard), graph_.dtype(value));
      return guard && builder[result].op != ir::Op::Load ? select(*guard, result, like(result, 0)) : result;
    };
    auto [body, operands] = builder.finish(
        builder.splice(*consumer.body(), consumer.inputs, ir::coords_of(loop_extents(consumer)), std::nullopt, hook));
    const bool grows = body.instructions.size() > consumer.body()->instructions.size();
    if (grows && (body.instructions.size() > kMostInstructions || operands.size() > kMostOperands)) return;
    if (coordinate_count(body) > kMostCoordinatesInIndex) return;
    ir::Shape kept_loop = has_reduction(body) ? reduced : ir::Shape{};
    Node fused{Map{std::move(body), std::move(kept_loop)}, std::move(operands), consumer.outputs, consumer.defines,
               producer.origins};
    if (ir::movement_of(graph_, producer) != nullptr && has_reduction(*fused.body())) {
      fused.as<Map>()->role = consumer.as<Map>()->role;
    }
    if (brings_loop && !keeps_rows(producer, fused)) return;
    add_origins(fused, consumer);
    for (const ValueId input : consumer.inputs) users(input).erase(position);
    consumer = std::move(fused);
    for (const ValueId input : consumer.inputs) users(input).insert(position);
    changed_ = true;
  }

  ir::Graph& graph_;
  Inlining level_;
  ir::UseIndex uses_;
  std::vector<std::set<int>> users_;
  bool changed_ = false;
};

}  // namespace

bool has_reduction(const ir::Body& body) {
  return std::ranges::any_of(body.instructions, [](const ir::Instruction& i) { return ir::is_reduction(i.op); });
}

bool samples(const ir::Body& body) {
  return std::ranges::count_if(body.instructions, [](const ir::Instruction& x) {
           return x.op == ir::Op::Load && std::ranges::any_of(x.index, &ir::Expr::has_refs);
         }) > 1;
}

ir::Scalar as_if_stored(ir::Scalar value, DType dtype) {
  return cast(value, dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype);
}

bool inline_maps(ir::Graph& graph, Inlining level) {
  const bool changed = Inliner(graph, level).run();
  if (changed) remove_dead_code(graph);
  return changed;
}

}  // namespace smelt::passes
