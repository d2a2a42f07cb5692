#include "backends/cuda/fusion/fuse_rotations.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "backends/cuda/fusion/tiled_products.hpp"
#include "ir/analysis.hpp"
#include "passes/analysis/invert.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/origins.hpp"
#include "passes/rewrite.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;
using ir::Index;
using ir::Node;
using ir::Scalar;
using ir::ValueId;

constexpr int kHeadAxis = 1;
constexpr std::size_t kMostInstructions = 40;

// A Map [batch, heads, places, size] of a run of a product's columns, in which each element needs only its pair.
struct Rotation {
  const Node* map = nullptr;
  const Node* product = nullptr;
  std::int64_t first = 0;
  std::int64_t size = 0;
  std::int64_t columns = 0;
  Index rows{};              // the Map's coordinates, in terms of the product's
  bool pairs_halves = true;  // else neighbours

  // In a head, from the stored order to the model's and back.
  Expr element(const Expr& pair, const Expr& member) const {
    return pairs_halves ? pair + size / 2 * member : 2 * pair + member;
  }
  Expr place(const Expr& element) const {
    return pairs_halves ? element % (size / 2) * 2 + element / (size / 2) : element;
  }

  // One member of a pair, of the two `sums` and with other loads left to `hook`. Nothing if it needs another column.
  std::optional<Scalar> splice(ir::BodyBuilder& b, const Index& at, const Expr& pair, int member,
                               const std::array<Scalar, 2>& sums, const ir::BodyBuilder::LoadHook& hook) const {
    bool fits = true;
    const auto replace = [&](ValueId read, const Index& index, std::optional<Scalar> guard) -> std::optional<Scalar> {
      if (read != product->outputs.front()) return hook ? hook(read, index, guard) : std::nullopt;
      const bool is_known = !guard || b[*guard].op == ir::Op::Constant;
      if (is_known && guard && b[*guard].bits == 0) return b.constant(DType::F32, 0);
      const bool is_own = index.back() == first + element(pair, member);
      fits &= is_known && (is_own || index.back() == first + element(pair, 1 - member));
      return sums[is_own ? 0 : 1];
    };
    const Scalar value =
        b.splice(*map->body(), map->inputs, {at[0], 0, at[2], element(pair, member)}, std::nullopt, replace);
    return fits ? std::optional(value) : std::nullopt;
  }
};

class Rotator {
 public:
  Rotator(const Compilation& compilation, ir::Graph& graph) : compilation_(compilation), graph_(graph), uses_(graph) {}

  void run() {
    for (const Node& node : graph_.nodes) {
      if (node.as<ir::Attention>() != nullptr) plan(node);
    }
    if (rotations_.empty()) return;
    passes::rewrite(graph_, [&](ir::Builder& builder, const auto&, const Node& node) -> std::optional<ValueId> {
      if (node.outputs.empty()) return std::nullopt;
      if (products_.contains(node.outputs.front())) return rotate_in(builder, node);
      if (const auto found = rotations_.find(node.outputs.front()); found != rotations_.end())
        return view(builder, found->second, /*is_in_stored_order=*/false);
      if (!attentions_.contains(node.outputs.front())) return std::nullopt;
      std::vector<ValueId> inputs = node.inputs;
      for (ValueId& input : std::span(inputs).first(2)) input = view(builder, rotations_.at(input), true);
      return builder.add(node.primitive, inputs, ir::Type(graph_.type(node.outputs.front())));
    });
  }

 private:
  const Node* producer(ValueId value) const {
    return uses_.producer(value) < 0 ? nullptr : &graph_.nodes[static_cast<std::size_t>(uses_.producer(value))];
  }

  void plan(const Node& attention) {
    const std::optional<Rotation> queries = rotation_of(attention.inputs[0]);
    const std::optional<Rotation> keys = rotation_of(attention.inputs[1]);
    if (!queries || !keys || queries->pairs_halves != keys->pairs_halves || !is_alone(*queries) || !is_alone(*keys))
      return;
    attentions_.insert(attention.outputs.front());
    for (const Rotation& rotation : {*queries, *keys}) {
      rotations_[rotation.map->outputs.front()] = rotation;
      products_.insert(rotation.product->outputs.front());
    }
  }

  // Its epilogue must tell columns apart only by constant vectors, which can be put in the new order.
  bool can_reorder(const Node& product) const {
    const ValueId value = product.outputs.front();
    const Index at = ir::coords_of(graph_.shape(value));
    const auto is_vector = [&](const ir::Instruction& x) {
      return x.index.empty() ||
             (x.op == ir::Op::Load && x.args.empty() && x.index == Index{at.back()} && x.type == DType::F32 &&
              graph_.constant(product.inputs[static_cast<std::size_t>(x.operand)]) != nullptr &&
              graph_.shape(product.inputs[static_cast<std::size_t>(x.operand)]).back() == graph_.shape(value).back());
    };
    return is_tiled_product(compilation_, graph_, product) && product.outputs.size() == 1 && !uses_.is_output(value) &&
           product.as<ir::MatMul>()->pairing == ir::MatMul::Pairing::None && is_half_float(graph_.dtype(value)) &&
           std::ranges::all_of(product.body()->instructions, is_vector);
  }

  std::optional<Rotation> rotation_of(ValueId value) const {
    const Node* map = producer(value);
    if (map == nullptr || map->as<ir::Map>() == nullptr || map->outputs.size() != 1 ||
        passes::has_reduction(*map->body()) || map->body()->instructions.size() > kMostInstructions ||
        ir::movement_of(graph_, *map) != nullptr || compilation_.pins.covers(*map)) {
      return std::nullopt;
    }
    const ir::Shape& shape = graph_.shape(value);
    if (shape.size() != 4 || !shape[3].is_constant() || shape[3] == 0) return std::nullopt;
    const Index at = ir::coords_of(shape);
    for (const ir::Instruction& own : map->body()->instructions) {
      if (own.op != ir::Op::Load || !ir::dependencies_of(own).empty() || own.index.size() < 2) continue;
      const Node* product = producer(map->inputs[static_cast<std::size_t>(own.operand)]);
      const Expr first = own.index.back() - at[kHeadAxis] * shape[3] - at[3];
      if (product == nullptr || !can_reorder(*product) || !first.is_constant() || !shape[kHeadAxis].is_constant() ||
          !ir::is_multiple(shape[3], 2) || !ir::is_multiple(first, shape[3].constant()) ||
          graph_.dtype(product->outputs.front()) != graph_.dtype(value)) {
        continue;
      }
      const ir::Shape& source = graph_.shape(product->outputs.front());
      const auto rows = passes::invert({own.index.begin(), own.index.end() - 1}, {shape[0], 1, shape[2], 1},
                                       {source.begin(), source.end() - 1});
      if (!rows || !reads_own_head(*map, own)) return std::nullopt;
      for (const bool pairs_halves : {true, false}) {
        const Rotation rotation{
            map,   product,     first.constant(), shape[3].constant(), (shape[kHeadAxis] * shape[3]).constant(),
            *rows, pairs_halves};
        ir::BodyBuilder b(graph_);
        const std::array sums{b.accumulator(DType::F32), b.accumulator(DType::F32)};
        const Expr pair = Expr::coord(3, rotation.size / 2);
        if (rotation.splice(b, at, pair, 0, sums, {}) && rotation.splice(b, at, pair, 1, sums, {})) return rotation;
      }
    }
    return std::nullopt;
  }

  // Whether it reads the product only in its own row and head, and nothing else by head or that is made later.
  bool reads_own_head(const Node& map, const ir::Instruction& own) const {
    const ir::Shape& shape = graph_.shape(map.outputs.front());
    const Expr head = ir::coords_of(shape)[kHeadAxis] * shape[3];
    const int position = uses_.producer(map.inputs[static_cast<std::size_t>(own.operand)]);
    const auto is_by_head = [](const Expr& index) { return (index.coord_mask() >> kHeadAxis & 1U) != 0; };
    const auto fits = [&](const ir::Instruction& x) {
      if (x.op != ir::Op::Load || x.operand != own.operand) return std::ranges::none_of(x.index, is_by_head);
      return std::equal(x.index.begin(), x.index.end() - 1, own.index.begin()) && !is_by_head(x.index.back() - head);
    };
    return std::ranges::all_of(map.body()->instructions, fits) &&
           std::ranges::all_of(map.inputs, [&](ValueId input) { return uses_.producer(input) <= position; });
  }

  // Whether the product's other readers keep out of its columns.
  bool is_alone(const Rotation& rotation) const {
    const ValueId value = rotation.product->outputs.front();
    return std::ranges::all_of(uses_.users(value), [&](int position) {
      const Node& user = graph_.nodes[static_cast<std::size_t>(position)];
      if (&user == rotation.map) return true;
      if (const auto other = user.outputs.empty() ? std::nullopt : rotation_of(user.outputs.front());
          other && other->product == rotation.product)
        return other->first + other->columns <= rotation.first || other->first >= rotation.first + rotation.columns;
      return user.as<ir::Map>() != nullptr &&
             std::ranges::all_of(user.body()->instructions, [&](const ir::Instruction& x) {
               return x.op != ir::Op::Load || user.inputs[static_cast<std::size_t>(x.operand)] != value ||
                      x.index.back().bounds().high < rotation.first ||
                      x.index.back().bounds().low >= rotation.first + rotation.columns;
             });
    });
  }

  // The product with its weights and vectors in the stored order.
  Node reordered(Node product, const std::vector<Rotation>& rotations) {
    const std::int64_t columns = graph_.shape(product.outputs.front()).back().constant();
    std::vector<std::int32_t> places(static_cast<std::size_t>(columns));
    std::iota(places.begin(), places.end(), 0);
    for (const Rotation& rotation : rotations) {
      for (std::int32_t& place : std::span(places).subspan(static_cast<std::size_t>(rotation.first),
                                                           static_cast<std::size_t>(rotation.columns)))
        place += static_cast<std::int32_t>(rotation.place(place % rotation.size).constant() - place % rotation.size);
    }
    const bool reads_moments = product.as<ir::MatMul>()->reads_moments;
    for (ValueId& vector : std::span(product.inputs).subspan(2, product.inputs.size() - (reads_moments ? 3 : 2))) {
      if (graph_.shape(vector).empty()) continue;
      const std::vector<float> given = floats_of(*graph_.constant(vector));
      std::vector<float> moved(given.size());
      for (std::size_t column = 0; column < given.size(); ++column)
        moved[column - column % places.size() + static_cast<std::size_t>(places[column % places.size()])] =
            given[column];
      vector = add_floats(graph_, moved, graph_.constant(vector)->shape());
    }
    ir::Blend blend = blend_of(graph_, product.inputs[1]);
    blend.pieces.front().places = std::move(places);
    product.inputs[1] = add_blend(graph_, product.inputs[1], std::move(blend), columns);
    return product;
  }

  // In the stored order, a pair's two cosines are one load.
  ValueId reordered_table(ir::Builder& builder, ValueId table, const Rotation& rotation) {
    const auto [entry, is_new] = tables_.emplace(table, -1);
    if (!is_new) return entry->second;
    if (const Tensor* constant = graph_.constant(table); constant != nullptr && graph_.dtype(table) == DType::F32) {
      const auto half = static_cast<std::size_t>(rotation.size / 2);
      const std::vector<float> given = floats_of(*constant);
      std::vector<float> moved(given.size());
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] = given[i - i % (2 * half) + i / 2 % half + i % 2 * half];
      return entry->second = add_floats(graph_, moved, constant->shape());
    }
    return entry->second = builder.move(table, builder.shape(table), [&](Index at) {
      at.back() = rotation.element(at.back() / 2, at.back() % 2);
      return at;
    });
  }

  ValueId rotate_in(ir::Builder& builder, const Node& original) {
    std::vector<Rotation> rotations;
    for (const auto& [value, rotation] : rotations_) {
      if (rotation.product == &original) rotations.push_back(rotation);
    }
    const Node product = reordered(original, rotations);
    const ir::Type type = graph_.type(product.outputs.front());
    const Index at = ir::coords_of(type.shape);
    Index beside = at;
    beside.back() += 1 - at.back() % 2 * 2;
    ir::BodyBuilder b(graph_, {product.inputs.begin(), product.inputs.begin() + product.anchor()->own_input_count()});
    const std::array sums{splice_epilogue(b, product, at, false), splice_epilogue(b, product, beside, true)};
    Scalar result = sums.front();
    for (const Rotation& rotation : rotations) {
      const Expr place = at.back() % rotation.size;
      const auto member = [&](int which) {
        const auto hook = [&](ValueId table, Index index, std::optional<Scalar> guard) -> std::optional<Scalar> {
          if (!rotation.pairs_halves || index.empty() || graph_.shape(table).back() != rotation.size ||
              index.back() != rotation.element(place / 2, which))
            return std::nullopt;
          index.back() = place;
          return b.load(reordered_table(builder, table, rotation), index, guard);
        };
        return rotation.splice(b, rotation.rows, place / 2, which, sums, hook).value();
      };
      const Scalar even = member(0);
      const Scalar rotated = select(b.non_negative(at.back() % 2 - 1), member(1), even);
      result = select(b.in_range(at.back() - rotation.first, rotation.columns), rotated, result);
    }
    const ValueId value = add_paired(builder, product, ir::MatMul::Pairing::Crossed, b.finish(result), type);
    // It no longer holds a tensor of the model's.
    ir::ValueInfo& info = graph_.values[static_cast<std::size_t>(original.outputs.front())];
    info = {.type = info.type, .narrowing = info.narrowing};
    for (const Rotation& rotation : rotations) passes::add_origins(graph_.nodes.back(), *rotation.map);
    return value;
  }

  ValueId view(ir::Builder& builder, const Rotation& rotation, bool is_in_stored_order) const {
    const ValueId source = rotation.product->outputs.front();
    const auto& loads = rotation.map->body()->instructions;
    const Index own =
        std::ranges::find_if(loads, [&](const ir::Instruction& x) {
          return x.op == ir::Op::Load && rotation.map->inputs[static_cast<std::size_t>(x.operand)] == source;
        })->index;
    return builder.map(
        builder.dtype(source), builder.shape(rotation.map->outputs.front()), [&](ir::BodyBuilder& b, const Index& at) {
          Index index = own;
          index.back() =
              rotation.first + at[kHeadAxis] * rotation.size + (is_in_stored_order ? at[3] : rotation.place(at[3]));
          return b.load(source, index);
        });
  }

  const Compilation& compilation_;
  ir::Graph& graph_;
  ir::UseIndex uses_;
  std::map<ValueId, Rotation> rotations_;
  std::set<ValueId> products_;
  std::set<ValueId> attentions_;
  std::map<ValueId, ValueId> tables_;
};

}  // namespace

void fuse_rotations(const Compilation& compilation, ir::Graph& graph) { Rotator(compilation, graph).run(); }

}  // namespace smelt::backends::cuda
