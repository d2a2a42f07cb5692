#include "passes/fusion/match_attention.hpp"

#include <algorithm>
#include <map>

#include "ir/analysis.hpp"
#include "passes/analysis/estimate.hpp"
#include "passes/analysis/indices.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/origins.hpp"
#include "passes/precision/narrow_widened_factors.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Index;
using ir::Node;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

// Attention has two batch axes, and a MatMul any number.
ir::Shape with_four_axes(ir::Shape shape) {
  shape.insert(shape.begin(), 1, 1);
  if (shape.size() < 4) shape.insert(shape.begin(), 1, 1);
  const ir::Expr batch = ir::product(std::span(shape).first(shape.size() - 3));
  shape.erase(shape.begin() + 1, shape.end() - 3);
  shape.front() = batch;
  return shape;
}

// The index into a tensor of `shape`, of the element at `at` once it has four axes.
Index from_four_axes(const Index& at, const ir::Shape& shape) {
  if (shape.size() <= 4) return {at.end() - std::ssize(shape), at.end()};
  Index index = ir::unflatten(at[0], {shape.begin(), shape.end() - 3});
  index.insert(index.end(), at.begin() + 1, at.end());
  return index;
}

Index transposed_if(bool is_transposed, Index index) {
  if (is_transposed) std::swap(index.back(), index.rbegin()[1]);
  return index;
}

// Whether the body is p, or `p != p ? 0 : p`, which exporters use to clear fully masked rows; casts aside.
std::optional<bool> clears_nan(const ir::Body& body) {
  const auto uncast = [&](int id) {
    while (body[id].op == Op::Cast && is_float(body[id].dtype) && bits_of(body[id].dtype) >= 16) id = body[id].args[0];
    return id;
  };
  const int last = uncast(body.result());
  if (body[last].op == Op::Load && body[last].args.empty()) return false;
  if (body[last].op != Op::Select) return std::nullopt;
  const ir::Instruction& test = body[body[last].args[0]];
  const ir::Instruction& zero = body[body[last].args[1]];
  const int p = uncast(body[last].args[2]);
  if (body[p].op != Op::Load || !body[p].args.empty() || zero.op != Op::Constant || zero.bits != 0 ||
      test.op != Op::Not) {
    return std::nullopt;
  }
  const ir::Instruction& same = body[test.args[0]];
  return same.op == Op::Equal && uncast(same.args[0]) == p && uncast(same.args[1]) == p ? std::optional(true)
                                                                                        : std::nullopt;
}

// A softmax selects only to give zeros for a fully masked row.
bool has_select(const ir::Body& body) {
  return std::ranges::count(body.instructions, Op::Select, &ir::Instruction::op) > 0;
}

// The last product is weights times values or, if `is_transposed`, its transpose, as in YOLO11.
class Matcher {
 public:
  Matcher(ir::Builder& builder, const std::vector<Node>& nodes, const ir::UseIndex& uses, const Node& last,
          bool is_transposed)
      : builder_(builder),
        graph_(builder.graph()),
        nodes_(nodes),
        uses_(uses),
        last_(last),
        is_transposed_(is_transposed) {}

  std::optional<ValueId> run(const AttentionRule& takes, const Pins& pins) {
    if (!is_plain_batched_product(last_)) return std::nullopt;
    shape_ = transposed_if(is_transposed_, builder_.shape(weights()));
    coords_ = ir::coords_of(with_four_axes(shape_));
    if (!find_softmax(transposed_if(is_transposed_, from_four_axes(coords_, shape_))) || !find_product())
      return std::nullopt;
    if (pins.covers_product(last_) || pins.covers_product(*product_)) return std::nullopt;
    // A mask in F32 makes an exporter widen the values, which then lose nothing in their own type.
    const DType dtype = factor_type();
    if (builder_.dtype(find_factor(values(), is_transposed_, nullptr).source) != dtype ||
        !takes(dtype, builder_.shape(product_->inputs[0]).back(),
               transposed_if(is_transposed_, builder_.shape(values())).back(), ir::product(shape_))) {
      return std::nullopt;
    }
    return build();
  }

 private:
  DType factor_type() const { return graph_.dtype(product_->outputs.front()); }
  ValueId weights() const { return last_.inputs[is_transposed_ ? 1 : 0]; }
  ValueId values() const { return last_.inputs[is_transposed_ ? 0 : 1]; }

  bool is_plain_batched_product(const Node& node) const {
    if (node.as<ir::MatMul>() == nullptr || node.anchor()->has_bias || !node.body()->empty()) return false;
    return builder_.rank(node.inputs[1]) > 2;
  }

  // The node that makes a value for one reader alone.
  const Node* private_producer(ValueId value) const {
    if (uses_.producer(value) < 0 || uses_.sole_user(value) < 0) return nullptr;
    return &nodes_[static_cast<std::size_t>(uses_.producer(value))];
  }

  // The index of a Map's last load outside its reductions, at the Map's own `coords`.
  static std::optional<Index> own_load(const Node& map, const Index& coords) {
    const ir::Body& body = *map.body();
    for (int id = body.result(); id >= 0; --id) {
      if (body[id].op != Op::Load) continue;
      const bool outside = std::ranges::all_of(body[id].index, [&](const ir::Expr& position) {
        return position.coord_mask() >> coords.size() == 0 && !position.has_refs();
      });
      if (outside) return at_coords(body[id].index, coords);
    }
    return std::nullopt;
  }

  bool find_softmax(Index index) {
    const Node* node = private_producer(weights());
    while (node != nullptr && node->as<ir::Map>() != nullptr && node->inputs.size() == 1) {
      const bool is_softmax = node->as<ir::Map>()->role == ir::Map::Role::SoftmaxOfLastAxis;
      const std::optional<bool> clears = is_softmax ? has_select(*node->body()) : clears_nan(*node->body());
      // The softmax must run over the keys, all of them and nothing else.
      const bool whole_rows = !index.empty() && index.back() == coords_.back() &&
                              builder_.shape(node->outputs.front()).back() == shape_.back();
      const std::optional<Index> source = own_load(*node, index);
      if (!clears || !source || (is_softmax && !whole_rows)) return false;
      zero_masked_rows_ |= *clears;
      zero_nan_rows_ |= *clears && !is_softmax;
      covered_.push_back(node);
      index = *source;
      if (is_softmax) {
        scores_ = node->inputs.front();
        scores_index_ = index;
        return true;
      }
      node = private_producer(node->inputs.front());
    }
    return false;
  }

  bool find_product() {
    const auto is_product = [&](ValueId value) {
      const Node* node = private_producer(value);
      return node != nullptr && is_plain_batched_product(*node) && builder_.shape(value) == shape_;
    };
    // Shifted windows' masks are added in a shape of their own, so the adjustments may be several Maps.
    constexpr int kMostAdjustments = 4;
    const std::function<ValueId(ValueId, int)> follow = [&](ValueId value, int room) {
      if (is_product(value)) return value;
      const Node* map = private_producer(value);
      if (room == 0 || map == nullptr || map->as<ir::Map>() == nullptr || has_reduction(*map->body())) return -1;
      for (const ValueId input : map->inputs) {
        if (const ValueId found = follow(input, room - 1); found >= 0) {
          adjustments_[value] = covered_.emplace_back(map);
          return found;
        }
      }
      return -1;
    };
    const ValueId product = follow(scores_, kMostAdjustments);
    if (product < 0) return false;
    product_ = private_producer(product);
    covered_.push_back(product_);
    return true;
  }

  // A factor as four axes read it from `source`.
  struct Factor {
    ValueId source;
    ir::Shape shape;
    Index index;
  };

  // A constant scale on a factor moves to the scores, so that the factor can stay a view.
  Factor find_factor(ValueId value, bool transposed, double* scale) const {
    Factor factor{value, with_four_axes(builder_.shape(value)), {}};
    if (transposed) std::swap(factor.shape[2], factor.shape[3]);
    Index at = ir::coords_of(factor.shape);
    if (transposed) std::swap(at[2], at[3]);
    factor.index = from_four_axes(at, builder_.shape(value));
    const Node* map = private_producer(value);
    if (map == nullptr || map->as<ir::Map>() == nullptr) return factor;
    const ir::Body& body = *map->body();
    // Roundings to the factor's own type go with it.
    const auto uncast = [&](int id) {
      while (body[id].op == Op::Cast && (body[id].dtype == graph_.dtype(value) || body[id].dtype == DType::F32) &&
             is_float(body[id].dtype))
        id = body[id].args[0];
      return id;
    };
    const ir::Instruction& last = body[uncast(body.result())];
    const bool scales = scale != nullptr && (last.op == Op::Mul || last.op == Op::Div) && uncast(last.args[0]) == 0;
    const bool peels = scales && body[0].op == Op::Load && body[0].args.empty() &&
                       body[uncast(last.args[1])].op == Op::Constant &&
                       graph_.dtype(map->inputs.front()) == graph_.dtype(value);
    if (peels) {
      const double number = body[uncast(last.args[1])].float_value();
      *scale *= last.op == Op::Mul ? number : 1 / number;
    }
    const bool narrows = widens_half(graph_, *map) && graph_.dtype(map->inputs.front()) == factor_type();
    if (!peels && !narrows && ir::movement_of(graph_, *map) == nullptr) return factor;
    return {map->inputs.front(), factor.shape, at_coords(body[0].index, factor.index)};
  }

  // Where runs of heads read the same elements, as grouped queries' keys and values do, each run keeps one.
  ValueId view_of_distinct_heads(Factor factor) {
    const std::int64_t heads = factor.shape[1].as_constant().value_or(1);
    for (std::int64_t run = heads; run > 1; --run) {
      if (heads % run != 0) continue;
      constexpr int kPlaceInRun = 4;
      ir::Shape fewer = factor.shape;
      fewer[1] = heads / run;
      Index at = ir::coords_of(fewer);
      at[1] = at[1] * run + ir::Expr::coord(kPlaceInRun, run);
      const Index index = at_coords(factor.index, at);
      if (std::ranges::any_of(index, [](const ir::Expr& e) { return e.coord_mask() >> kPlaceInRun != 0; })) continue;
      factor = {factor.source, fewer, index};
      break;
    }
    return view(factor);
  }

  ValueId view(const Factor& factor) {
    return builder_.move(factor.source, factor.shape, [&](const Index& at) { return at_coords(factor.index, at); });
  }

  // A Map that spreads far smaller tensors over the scores, as SAM's position bias does, is cheaper to repeat than to
  // load.
  const Node* decomposed_bias(ValueId value) const {
    constexpr int kMostCost = 4;
    const Node* map = private_producer(value);
    if (map == nullptr || map->as<ir::Map>() == nullptr || has_reduction(*map->body()) ||
        arithmetic_cost(*map->body()) > kMostCost)
      return nullptr;
    const double count = likely_count(graph_, graph_.shape(value));
    const auto is_small = [&](ValueId input) { return 4 * likely_count(graph_, graph_.shape(input)) <= count; };
    return std::ranges::all_of(map->inputs, is_small) ? map : nullptr;
  }

  std::optional<ValueId> build() {
    double scale = 1;
    const ValueId queries = view(find_factor(product_->inputs[0], false, &scale));
    const ValueId keys = view_of_distinct_heads(find_factor(product_->inputs[1], true, &scale));
    ir::BodyBuilder b(graph_, {queries, keys, view_of_distinct_heads(find_factor(values(), is_transposed_, nullptr))});
    const ValueId product = product_->outputs.front();
    bool in_place = true;
    const ir::BodyBuilder::LoadHook hook = [&](ValueId read, const Index& at,
                                               std::optional<Scalar> guard) -> std::optional<Scalar> {
      if (const auto found = adjustments_.find(read); found != adjustments_.end()) {
        in_place &= !guard && is_float(graph_.dtype(read));
        return b.splice(*found->second->body(), found->second->inputs, at, std::nullopt, hook);
      }
      if (const Node* bias = guard ? nullptr : decomposed_bias(read)) {
        covered_.push_back(bias);
        return as_if_stored(b.splice(*bias->body(), bias->inputs, at, std::nullopt, hook), graph_.dtype(read));
      }
      if (read != product) return std::nullopt;
      in_place &= at == from_four_axes(coords_, shape_) && !guard;
      return b.accumulator(DType::F32) * scale;
    };
    const std::optional<Scalar> score = hook(scores_, scores_index_, std::nullopt);
    if (!in_place || !score) return std::nullopt;
    auto [body, operands] = b.finish(*score);
    const ir::Type type = graph_.type(last_.outputs.front());
    const ir::Shape shape = transposed_if(is_transposed_, type.shape);
    const ValueId result = builder_.add(ir::Attention{std::move(body), zero_masked_rows_, zero_nan_rows_},
                                        std::move(operands), {factor_type(), with_four_axes(shape)});
    for (const Node* node : covered_) add_origins(graph_.nodes.back(), *node);
    if (!is_transposed_ && type.dtype == factor_type()) return builder_.reshape(result, shape);
    return builder_.map(type.dtype, type.shape, [&](ir::BodyBuilder& viewer, const Index& at) {
      return viewer.load(result, ir::reshape_index(transposed_if(is_transposed_, at), shape, with_four_axes(shape)));
    });
  }

  ir::Builder& builder_;
  ir::Graph& graph_;
  const std::vector<Node>& nodes_;
  const ir::UseIndex& uses_;
  const Node& last_;
  bool is_transposed_;
  ir::Shape shape_;  // of the scores
  Index coords_;
  ValueId scores_ = -1;
  Index scores_index_;
  std::map<ValueId, const Node*> adjustments_;  // between the product and the softmax, by their results
  const Node* product_ = nullptr;
  std::vector<const Node*> covered_;
  bool zero_masked_rows_ = false;
  bool zero_nan_rows_ = false;
};

}  // namespace

void match_attention(ir::Graph& graph, const AttentionRule& takes, const Pins& pins) {
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) {
    const std::optional<ValueId> result = Matcher(builder, nodes, uses, node, false).run(takes, pins);
    return result ? result : Matcher(builder, nodes, uses, node, true).run(takes, pins);
  });
}

}  // namespace smelt::passes
