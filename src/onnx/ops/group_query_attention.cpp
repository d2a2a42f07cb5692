// ONNX Runtime's attention for decoders. Each sequence of the batch has a length of its own in the cache.
#include "onnx/ops/attend.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/norms.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

enum Input : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPlaces,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSink,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm
};

Values read_heads(Context& c) {
  const std::int64_t heads = c.int_attribute("num_heads");
  const std::int64_t shared = c.int_attribute("kv_num_heads");
  if (heads <= 0 || shared <= 0) c.reject("num_heads and kv_num_heads must be positive");
  if (c.has_input(kKey)) {
    const ValueId q = split_heads(c, c.float_input(kQuery), heads);
    const auto like_query = [&](int position) {
      return c.conform(split_heads(c, c.float_input(position), shared), with(c.shape(q), 1, shared), "a key or value");
    };
    return {q, like_query(kKey), like_query(kValue)};
  }
  const ValueId all = split_heads(c, c.float_input(kQuery), heads + 2 * shared);
  return {c.slice(all, 1, 0, heads), c.slice(all, 1, heads, shared), c.slice(all, 1, heads + shared, shared)};
}

// Each sequence's past, then its new entries, then zeros.
ValueId updated_cache(Context& c, std::optional<ValueId> past, ValueId x, ValueId starts, const Expr& length) {
  const Shape shape = c.shape(x);
  if (past) {
    c.expect_same_dtype({x, *past});
    past = c.conform(*past, with(shape, 2, c.shape(*past)[2]), "the past");
  }
  return c.map(c.dtype(x), with(shape, 2, length), [&](BodyBuilder& b, const Index& at) {
    const Expr place = at[2] - b.as_index(b.load(starts, {at[0]}));
    const Scalar fresh = b.load(x, with(at, 2, place), b.in_range(place, shape[2]));
    if (!past) return fresh;
    return select(b.non_negative(place), fresh, b.load(*past, at, b.in_range(at[2], c.shape(*past)[2])));
  });
}

// A sink is one more score, which takes its share of the softmax and has no value.
ValueId softmax_with_sink(Context& c, ValueId scores) {
  if (!c.has_input(kSink) && c.int_attribute("smooth_softmax", 0) != 1) return c.softmax(scores, 3);
  const Shape shape = c.shape(scores);
  ValueId sink = c.filled(c.dtype(scores), with(shape, 3, 1), 0);
  if (c.has_input(kSink)) {
    sink = biased(c, sink, c.reshape(c.conform(c.float_input(kSink), {shape[1]}, "head_sink"), {shape[1], 1, 1}));
  }
  return c.slice(c.softmax(c.concat({scores, sink}, 3), 3), 3, 0, shape[3]);
}

Values group_query_attention(Context& c) {
  refuse_feature(c, "a quantised or sliding cache, or an output of the scores,", {kKeyScale, kValueScale},
                 {"sliding_window_cache", "qk_output"});
  Values qkv = read_heads(c);
  for (const int position : {kQueryNorm, kKeyNorm}) {
    if (!c.has_input(position)) continue;
    ValueId& x = nth(qkv, position - kQueryNorm);
    x = Norm{x, {3}, c.float_attribute("qk_norm_epsilon", 1e-6), c.float_input(position), std::nullopt, false}.result(
        c);
  }
  const Expr batch = c.shape(qkv[0])[0];
  const Expr length = c.shape(qkv[0])[2];
  const Expr total = c.as_size(c.integer(c.integer_input(kTotalLength)), "total_sequence_length");
  if (c.has_input(kPastKey) != c.has_input(kPastValue)) c.reject("past_key and past_value must be given together");
  for (const int position : {kPastKey, kPastValue}) {
    if (c.has_input(position)) c.expect_rank(c.input(position), 4, "the past");
  }
  const Expr past_room = c.has_input(kPastKey) ? c.shape(c.input(kPastKey))[2] : 0;
  const Expr room = max(total, past_room);
  c.require(total - length, "total_sequence_length is {}, which is less than the {} new places", {total, length});

  c.require_equal(product(c.shape(c.integer_input(kLastPlaces))), batch, "the element count of seqlens_k");
  const ValueId last_places = c.cast(c.reshape(c.input(kLastPlaces), {batch}), DType::I64);
  // A first prompt starts at 0, however much of it is padding.
  const ValueId starts = c.map(DType::I64, {batch}, [&](BodyBuilder& b, const Index& at) {
    const Scalar later = b.load(last_places, at) + b.index(1 - length);
    return b.index(checked_position(b, select(b.non_negative(total - length - 1), later, b.integer(0)),
                                    min(room - length, past_room) + 1, "seqlens_k does not fit the cache"));
  });

  if (c.flag("do_rotary")) {
    const ValueId positions = c.has_input(kPositions)
                                  ? c.integer_input(kPositions)
                                  : c.map(DType::I64, {batch, length}, [&](BodyBuilder& b, const Index& at) {
                                      return b.load(starts, {at[0]}) + b.index(at[1]);
                                    });
    const Rotation rotation = rotation_by_position(
        c, qkv[0], {c.float_input(kCosines), c.float_input(kSines), c.flag("rotary_interleaved")}, positions, true);
    for (const std::size_t i : {0U, 1U}) qkv[i] = rotate(c, qkv[i], rotation);
  }
  const ValueId k = updated_cache(c, c.optional_input(kPastKey), qkv[1], starts, room);
  const ValueId v = updated_cache(c, c.optional_input(kPastValue), qkv[2], starts, room);

  ValueId scores = scaled_scores(c, qkv[0], c.slice(k, 2, 0, total), c.float_attribute("scale", 0));
  scores = biased(c, soft_capped(c, scores, c.float_attribute("softcap", 0)), c.optional_input(kBias));
  const std::int64_t window = c.int_attribute("local_window_size", -1);
  scores = masked(c, scores, [&](BodyBuilder& b, const Index& at) {
    const Expr last = b.as_index(b.load(last_places, {at[0]}));
    const Expr own = min(b.as_index(b.load(starts, {at[0]})) + at[2], last);
    const Scalar is_visible = b.non_negative((c.flag("causal", true) ? own : last) - at[3]);
    return window > 0 ? is_visible & b.non_negative(at[3] - own + window - 1) : is_visible;
  });
  return {merge_heads(c, mix_values(c, softmax_with_sink(c, scores), c.slice(v, 2, 0, total))), k, v};
}

}  // namespace

void add_group_query_attention_ops(Registry& ops) {
  ops.add("com.microsoft.GroupQueryAttention", group_query_attention);
}

}  // namespace smelt::onnx
