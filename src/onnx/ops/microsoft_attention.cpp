// The attention operators that ONNX Runtime's optimiser leaves in models.
#include "onnx/ops/attend.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/linear.hpp"
#include "onnx/ops/quantize.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

// A mask of one axis holds each sequence's end and then, if it has twice the batch's size, each start.
ValueId with_key_mask(Context& c, ValueId scores, std::optional<ValueId> mask) {
  const double fill = c.float_attribute("mask_filter_value", -10000);
  if (!mask) return scores;
  if (c.rank(*mask) > 3) c.unsupported("a mask of 4 dimensions is not supported: pass it as attention_bias");
  c.expect_rank(*mask, 1, 3, "the mask");
  const Shape shape = c.shape(scores);
  const Shape sizes = c.shape(*mask);
  const Shape full = sizes.size() == 2 ? Shape{shape[0], shape[3]} : Shape{shape[0], shape[2], shape[3]};
  if (sizes.size() > 1) {
    c.expect_broadcast(*mask, full, "the mask");
  } else {
    c.require(sizes[0] - shape[0], "the mask has {} entries for {} sequences", {sizes[0], shape[0]});
  }
  const auto is_kept = [&](BodyBuilder& b, const Index& at) {
    if (sizes.size() > 1) {
      const Index source = sizes.size() == 2 ? Index{at[0], at[3]} : Index{at[0], at[2], at[3]};
      return cast(c.load_broadcast(b, *mask, source, full), DType::I64) > b.integer(0);
    }
    const Scalar start = b.load(*mask, {shape[0] + at[0]}, b.non_negative(is_equal(sizes[0], 2 * shape[0]) - 1));
    return (b.index(at[3]) >= cast(start, DType::I64)) & (b.index(at[3]) < cast(b.load(*mask, {at[0]}), DType::I64));
  };
  return c.map(c.dtype(scores), shape, [&](BodyBuilder& b, const Index& at) {
    const Scalar score = b.load(scores, at);
    return score + select(is_kept(b, at), like(score, 0), like(score, fill));
  });
}

struct Extras {
  std::optional<ValueId> mask;
  std::optional<ValueId> bias;
  std::optional<ValueId> past_key{};
  std::optional<ValueId> past_value{};
};

// Gives the output, all keys and values, and the scores.
Values attend(Context& c, const Values& qkv, const Extras& extras) {
  const ValueId k = after_past(c, extras.past_key, qkv[1]);
  const ValueId v = after_past(c, extras.past_value, qkv[2]);
  ValueId scores = scaled_scores(c, qkv[0], k, c.float_attribute("scale", 0));
  const bool has_fill = extras.bias || extras.mask;
  if (has_fill) scores = widened(c, scores);
  scores = with_key_mask(c, biased(c, scores, extras.bias), extras.mask);
  if (c.flag("unidirectional")) {
    const Shape shape = c.shape(scores);
    // A lone query sees every key.
    const Expr reach = shape[3] - c.shape(qkv[1])[2] + (1 - min(shape[2] - 1, 1)) * shape[3];
    scores = masked(c, scores, [&](BodyBuilder& b, const Index& at) { return b.non_negative(at[2] + reach - at[3]); });
  }
  const DType dtype = c.dtype(qkv[0]);
  const ValueId weights = c.cast(has_fill ? softmax_or_zeros(c, scores) : c.softmax(scores, 3), dtype);
  return {merge_heads(c, mix_values(c, weights, v)), k, v, c.cast(scores, dtype)};
}

// Turns the queries and keys by GPT-NeoX's angles, from the place `first` on.
void rotate_as_neox(Context& c, Values& qkv, const Expr& first) {
  const Shape shape = c.shape(qkv[0]);
  const Expr turned = c.flag("rotary_embedding_dim") ? c.int_attribute("rotary_embedding_dim") : shape[3];
  const Expr pairs = c.as_size(turned / 2, "half of rotary_embedding_dim");
  const auto table = [&](Op function) {
    return c.map(DType::F32, {shape[2], pairs}, [&](BodyBuilder& b, const Index& at) {
      const Scalar base = b.constant(DType::F32, 10000);
      const Scalar period = apply(Op::Pow, base, number_like(base, at[1]) / number_like(base, pairs));
      return apply(function, number_like(base, first + at[0]) / period);
    });
  };
  const Rotation rotation{table(Op::Cos), table(Op::Sin), false,
                          [](BodyBuilder&, const Expr&, const Expr& place) { return Index{place}; }};
  qkv[1] = c.conform(qkv[1], shape, "the key");
  for (const std::size_t i : {0U, 1U}) qkv[i] = rotate(c, qkv[i], rotation);
}

// The keys and values of the past and the present are stacked in one tensor.
Values attend_to_projection(Context& c, ValueId projected, Extras extras, std::optional<ValueId> past) {
  refuse_feature(c, "a cache shared by past and present", {}, {"past_present_share_buffer"});
  c.expect_rank(projected, 3, "the input");
  const Expr width = c.shape(projected)[2];
  Shape widths = ir::to_shape(c.ints_attribute("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, divided_evenly(c, width, 3, "the width of the weights"));
  c.require_equal(widths.at(0) + widths.at(1) + widths.at(2), width, "the sum of qkv_hidden_sizes");
  Values qkv;
  Expr start;
  for (const Expr& size : widths) {
    qkv.push_back(
        split_heads(c, c.slice(projected, 2, start, c.as_size(size, "a width")), c.int_attribute("num_heads")));
    start += size;
  }
  if (past) {
    c.expect_rank(*past, 5, "the past");
    c.require_equal(c.shape(*past)[0], 2, "the first size of the past");
    const auto half = [&](int which) {
      return c.move(*past, part(c.shape(*past), 1), [&](const Index& at) { return joined({which}, at); });
    };
    extras.past_key = half(0);
    extras.past_value = half(1);
  }
  dismiss(c, {"rotary_embedding_dim"});  // Without do_rotary nothing turns.
  if (c.flag("do_rotary")) rotate_as_neox(c, qkv, past ? c.shape(*past)[3] : 0);
  const Values results = attend(c, qkv, extras);
  if (!c.wants_output(1)) return {results[0]};
  const auto stackable = [&](ValueId x) { return c.reshape(x, joined({1}, c.shape(x))); };
  return {results[0], lower_as(c, "Concat", {stackable(results[1]), stackable(results[2])}, {with_int("axis", 0)})};
}

Values attention(Context& c) {
  dismiss_inputs(c, {6});  // Only a shared cache needs its length.
  const ValueId projected = add_optional(c, broadcast_matmul(c, c.float_input(0), c.input(1)), c.optional_input(2));
  return attend_to_projection(c, projected, {c.optional_input(3), c.optional_input(5)}, c.optional_input(4));
}

Values quantized_attention(Context& c) {
  const ValueId sums = multiply_quantized(c, c.input(0), {c.float_input(3), c.optional_input(6)}, c.input(1),
                                          {c.float_input(4), c.optional_input(7)});
  const ValueId projected = add_optional(c, c.cast(sums, c.dtype(c.float_input(2))), c.input(2));
  return attend_to_projection(c, projected, {c.optional_input(5), std::nullopt}, c.optional_input(8));
}

Values multi_head_attention(Context& c) {
  refuse_feature(c, "a cache shared by past and present", {8, 9});
  const std::int64_t heads = c.int_attribute("num_heads");
  Values qkv;
  for (int position = 0; position < 3 && c.has_input(position); ++position) {
    const ValueId x = c.float_input(position);
    c.expect_rank(x, 3, 5, "each of query, key and value");
    if (c.rank(x) < 5) {
      qkv.push_back(c.rank(x) == 3 ? split_heads(c, x, heads) : x);
      continue;
    }
    // [batch, length, heads, 3 or 2, size] also holds the inputs that follow.
    const Shape shape = c.shape(x);
    c.require_equal(shape[3], 3 - position, "the number of packed tensors");
    for (int which = 0; which < 3 - position; ++which) {
      qkv.push_back(c.move(x, {shape[0], shape[2], shape[1], shape[4]},
                           [&](const Index& at) { return Index{at[0], at[2], at[1], which, at[3]}; }));
    }
  }
  if (qkv.size() != 3) c.reject("it takes a query, a key and a value, packed or apart");
  // Keys and values that arrive head by head come from a cache, and have their bias already.
  const bool is_cached = c.has_input(1) && c.rank(c.input(1)) == 4;
  Expr start;
  for (std::size_t i = 0; c.has_input(3) && i < (is_cached ? 1 : 3); ++i) {
    const Shape shape = c.shape(qkv[i]);
    const Expr width = shape[1] * shape[3];
    c.expect_rank(c.input(3), 1, "the bias");
    c.require(c.shape(c.input(3))[0] - start - width, "the bias is too short");
    qkv[i] = biased(c, qkv[i], c.reshape(c.slice(c.input(3), 0, start, width), {shape[1], 1, shape[3]}));
    start += width;
  }
  return attend(c, qkv, {c.optional_input(4), c.optional_input(5), c.optional_input(6), c.optional_input(7)});
}

ValueId rotary_embedding(Context& c) {
  refuse_feature(c, "packed batching", {}, {"is_packed_batching"});
  // ONNX Runtime declares a scale and applies none, so what another one means is unknown.
  if (const double scale = c.float_attribute("scale", 1); scale != 1 && scale != 0) {
    c.unsupported("its attribute 'scale' is {}, but only 1 is supported: scale the tables instead", scale);
  }
  dismiss(c, {"num_heads"});  // An input of 4 dimensions shows it.
  ValueId x = c.float_input(0);
  c.expect_rank(x, 3, 4, "the input");
  c.expect_rank(c.float_input(2), 2, "the table of cosines");
  Rotation tables{c.input(2), c.float_input(3), c.flag("interleaved")};
  if (const std::int64_t turned = c.int_attribute("rotary_embedding_dim", 0); turned > 0) {
    for (ValueId* table : {&tables.cosines, &tables.sines}) {
      c.require(c.shape(*table).at(1) - turned / 2, "a table is narrower than half of rotary_embedding_dim");
      *table = c.slice(*table, 1, 0, turned / 2);
    }
  }
  const bool is_joined = c.rank(x) == 3;
  if (is_joined) {
    const auto implied = (c.shape(x)[2] / (2 * c.shape(c.input(2))[1])).as_constant();
    if (!c.flag("num_heads") && !implied) c.unsupported("the hidden size must be fixed, or num_heads given");
    x = split_heads(c, x, c.flag("num_heads") ? c.int_attribute("num_heads") : implied.value_or(0));
  }
  const ValueId y = rotate(c, x, rotation_by_position(c, x, tables, c.integer_input(1), /*may_be_start=*/true));
  return is_joined ? merge_heads(c, y) : y;
}

}  // namespace

void add_microsoft_attention_ops(Registry& ops) {
  ops.add("com.microsoft.Attention", attention);
  ops.add("com.microsoft.QAttention", quantized_attention);
  ops.add("com.microsoft.MultiHeadAttention", multi_head_attention);
  ops.add("com.microsoft.RotaryEmbedding", rotary_embedding);
}

}  // namespace smelt::onnx
