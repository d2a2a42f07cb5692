#include "backends/cuda/ops/attention/masks.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cuda/ops/attention/split_attention.hpp"
#include "ir/builder.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

enum TileKind : std::uint8_t { kHidden, kPlain, kMixed };
enum Axis : std::uint8_t { kBatch, kHead, kQuery, kKey };

// No product makes up for a mask that lies this far under its row's highest.
constexpr double kHidingGap = 1e30;

bool varies_along(std::uint64_t mask, Axis axis) { return (mask >> axis & 1U) != 0; }

bool holds_product(const ir::Body& body, int id) {
  return body[id].op == Op::Accumulator ||
         std::ranges::any_of(ir::dependencies_of(body[id]), [&](int source) { return holds_product(body, source); });
}

std::optional<LinearScore> linear_at(const ir::Body& body, int id) {
  const ir::Instruction& x = body[id];
  if (x.op == Op::Accumulator) return LinearScore{};
  if (x.op == Op::Cast && x.dtype == DType::F32) return linear_at(body, x.args[0]);
  const auto holds = [&](int argument) { return holds_product(body, argument); };
  if (x.args.size() < 2 || std::ranges::count_if(x.args, holds) != 1) return std::nullopt;
  const bool is_last = holds(x.args.back());
  const int source = is_last ? x.args.back() : x.args.rbegin()[1];
  const ir::Instruction& other = body[is_last ? x.args.rbegin()[1] : x.args.back()];
  std::optional<LinearScore> form = holds(source) ? linear_at(body, source) : std::nullopt;
  if (!form) return std::nullopt;
  const double number = other.op == Op::Constant ? other.float_value() : 0;
  if (x.op == Op::Add || (x.op == Op::Sub && !is_last) || (x.op == Op::Select && number < -1e3)) {
    return LinearScore{form->scale, true};
  }
  if (number <= 0 || (x.op != Op::Mul && (x.op != Op::Div || is_last))) return std::nullopt;
  form->scale *= x.op == Op::Mul ? number : 1 / number;
  return form;
}

// The score of a product of 0, over [B, H, S, T].
struct Mask {
  ir::Body body;
  std::vector<ValueId> operands;
  ir::Shape shape;
  int key_tile = 0;

  bool operator==(const Mask&) const = default;

  Scalar at(ir::BodyBuilder& b, const Expr& batch, const Expr& query, const Expr& key) const {
    return b.splice(body, operands, {batch, 0, query, key});
  }
};

std::optional<Mask> mask_of(const Compilation& compilation, const ir::Graph& graph, const ir::Node& attention) {
  const std::optional<LinearScore> linear = as_linear(*attention.body());
  if (!linear || !has_pairwise_mask(*attention.body())) return std::nullopt;
  ir::Shape shape = graph.shape(attention.inputs[0]);
  shape[kKey] = graph.shape(attention.inputs[1])[2];
  ir::BodyBuilder b(graph);
  const Scalar zero = b.constant(DType::F32, 0);
  ir::Body body = *attention.body();
  // Layers may scale their products differently and still share a mask.
  for (int id = 0; id <= body.result(); ++id) {
    const std::optional<LinearScore> form = linear_at(*attention.body(), id);
    if (form && !form->has_mask) body.instructions[static_cast<std::size_t>(id)] = b[zero];
  }
  auto [masking, operands] = b.finish(b.splice(body, attention.inputs, ir::coords_of(shape)));
  const std::uint64_t axes = ir::coord_masks(masking, 4).back();
  const int key_tile = key_tile_of(compilation, graph, attention);
  // Reading a mask for each head costs what it could save.
  if (varies_along(axes, kHead) || !masking.messages.empty()) return std::nullopt;
  if (shape[kQuery].bounds().high <= kQueryTile ||
      graph.likely(shape[kKey]) <= std::int64_t{shape[kKey].is_constant() ? 2 : 1} * key_tile) {
    return std::nullopt;
  }
  // Nor should each step of a loop search all the keys for a NaN.
  if (!compilation.decodes && graph.likely(shape[kQuery]) <= kMostQueriesOfStep) return std::nullopt;
  shape[kHead] = 1;

  if (!varies_along(axes, kBatch)) shape[kBatch] = 1;
  return Mask{std::move(masking), std::move(operands), std::move(shape), key_tile};
}

ValueId classify(ir::Builder& builder, const Mask& mask) {
  const Expr& queries = mask.shape[kQuery];
  const Expr& keys = mask.shape[kKey];
  const ValueId peaks = builder.reduce(DType::F32, {mask.shape[kBatch], queries}, {keys},
                                       [&](ir::BodyBuilder& b, const Index& at, const Index& key) {
                                         return apply(Op::ReduceMax, mask.at(b, at[0], at[1], key[0]));
                                       });
  const ir::Shape tiles{mask.shape[kBatch], ir::ceil_div(queries, kQueryTile), ir::ceil_div(keys, mask.key_tile)};
  return builder.reduce(
      DType::U8, tiles, {kQueryTile, mask.key_tile}, [&](ir::BodyBuilder& b, const Index& at, const Index& within) {
        const Expr query = min(at[1] * kQueryTile + within[0], queries - 1);
        const Scalar value = mask.at(b, at[0], query, min(at[2] * mask.key_tile + within[1], keys - 1));
        const Scalar is_hidden =
            equal(value, like(value, -HUGE_VAL)) | (value < b.load(peaks, {at[0], query}) - kHidingGap);
        const auto everywhere = [&](Scalar holds) {
          return apply(Op::ReduceMin, cast(holds, DType::F32)) > like(value, 0);
        };
        const Scalar if_seen = select(everywhere(equal(value, like(value, 0))), b.integer(kPlain), b.integer(kMixed));
        return select(everywhere(is_hidden), b.integer(kHidden), if_seen);
      });
}

// For each head and tile of keys, or of values, whether it holds an infinity or a NaN.
ValueId find_unusual_tiles(ir::Builder& builder, const ir::Node& attention, int key_tile) {
  const ir::Shape keys = builder.shape(attention.inputs[1]);
  const ir::Shape values = builder.shape(attention.inputs[2]);
  const Expr heads = max(keys[kHead], values[kHead]);
  return builder.reduce(
      DType::U8, {keys[kBatch], heads, ir::ceil_div(keys[2], key_tile)}, {key_tile, max(keys[3], values[3])},
      [&](ir::BodyBuilder& b, const Index& at, const Index& within) {
        const auto is_finite = [&](ValueId tensor, const ir::Shape& shape) {
          const Expr key = at[2] * key_tile + within[0];
          const Scalar x = b.load(tensor, {at[0], at[1] / (heads / shape[kHead]), key, within[1]},
                                  b.in_range(key, shape[2]) & b.in_range(within[1], shape[3]));
          return apply(Op::Abs, x) < like(x, HUGE_VAL);
        };
        const Scalar are_finite = is_finite(attention.inputs[1], keys) & is_finite(attention.inputs[2], values);
        return apply(Op::ReduceMax, cast(!are_finite, DType::F32));
      });
}

}  // namespace

std::optional<LinearScore> as_linear(const ir::Body& score) {
  const std::optional<LinearScore> form = score.empty() ? LinearScore{} : linear_at(score, score.result());
  return form && form->scale > 0x1p-60 && form->scale < 0x1p30 ? form : std::nullopt;
}

bool has_pairwise_mask(const ir::Body& score) {
  const std::vector<std::uint64_t> masks = ir::coord_masks(score, 4);
  for (int id = 0; id <= score.result(); ++id) {
    const std::uint64_t axes = masks[static_cast<std::size_t>(id)];
    if ((score[id].op == Op::Load || score[id].type == DType::Bool) && varies_along(axes, kQuery) &&
        varies_along(axes, kKey))
      return true;
  }
  return false;
}

void classify_mask_tiles(const Compilation& compilation, ir::Graph& graph) {
  std::vector<std::pair<Mask, ValueId>> known;
  ir::Builder builder(graph);
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    if (std::optional<Mask> mask =
            node.as<ir::Attention>() != nullptr ? mask_of(compilation, graph, node) : std::nullopt) {
      auto found = std::ranges::find(known, *mask, &std::pair<Mask, ValueId>::first);
      builder.set_origins(node.origins);
      if (found == known.end()) found = known.emplace(found, *mask, classify(builder, *mask));
      node.inputs.push_back(found->second);
      if (!compilation.decodes) node.inputs.push_back(find_unusual_tiles(builder, node, mask->key_tile));
    }
    graph.nodes.push_back(std::move(node));
  }
}

std::optional<int> tile_kinds_slot(const ir::Graph& graph, const ir::Node& attention) {
  int slot = 3;
  for (const ir::Instruction& x : attention.body()->instructions)
    slot = x.op == Op::Load ? std::max(slot, x.operand + 1) : slot;
  // What a shortcut's hooks read follows, in F32.
  const bool has_kinds =
      slot < std::ssize(attention.inputs) && graph.dtype(attention.inputs[static_cast<std::size_t>(slot)]) == DType::U8;
  return has_kinds ? std::optional(slot) : std::nullopt;
}

}  // namespace smelt::backends::cuda
