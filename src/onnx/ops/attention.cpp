// The attention operators of the ONNX standard.
#include <algorithm>

#include "onnx/ops/attend.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/regions.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

// In 16 bits, a finite fill value and a negative score must not add up to minus infinity.
Scalar filled_score(Scalar score, Scalar entry, DType dtype) {
  if (bits_of(dtype) >= 32) return score + entry;
  const Scalar lowest = like(score, dtype == DType::F16 ? -0x1.FFCp15 : -0x1.FEp127);
  return select(entry > like(entry, -kInfinity), max(score + entry, lowest), score + entry);
}

// A mask may be shorter than the keys; those past its end are masked.
ValueId with_mask(Context& c, ValueId scores, ValueId mask) {
  c.expect_rank(mask, 1, 4, "the mask");
  const Shape shape = c.shape(scores);
  const Shape covered = with(shape, 3, c.shape(mask).back());
  c.expect_broadcast(mask, covered, "the mask");
  c.require(shape[3] - covered[3], "the mask covers {} keys, but there are {}", {covered[3], shape[3]});
  return c.map(c.dtype(scores), shape, [&](BodyBuilder& b, const Index& at) {
    const Scalar inside = b.in_range(at[3], covered[3]);
    Index source = broadcast_index(at, covered, c.shape(mask));
    source.back() = at[3];
    const Scalar entry = b.load(mask, source, inside);
    const Scalar score = b.load(scores, at);
    const Scalar blocked = like(score, -kInfinity);
    if (entry.type() == DType::Bool) return score + select(entry, like(score, 0), blocked);
    return select(inside, filled_score(score, cast(entry, score.type()), c.dtype(scores)), blocked);
  });
}

// The masks that follow from places: causality, the window, and the number of valid keys.
ValueId with_place_masks(Context& c, ValueId scores, const Expr& past_length) {
  const std::int64_t left = c.int_attribute("left_window_size", -1);
  std::int64_t right = c.int_attribute("right_window_size", -1);
  if (left < -1 || right < -1) c.reject("a window size must be -1 or more");
  if (c.flag("is_causal")) right = 0;
  if (left < 0 && right < 0 && !c.has_input(6)) return scores;
  const Shape shape = c.shape(scores);
  std::optional<ValueId> valid;
  if (c.has_input(6)) valid = c.conform(c.integer_input(6), {shape[0]}, "nonpad_kv_seqlen");
  return masked(c, scores, [&](BodyBuilder& b, const Index& at) {
    const Expr key_count = valid ? b.as_index(cast(b.load(*valid, {at[0]}), DType::I64)) : shape[3];
    const Expr ahead = at[3] - at[2] - (valid ? key_count - shape[2] : past_length);
    Scalar allowed = b.non_negative(key_count - 1 - at[3]);
    if (left >= 0) allowed = allowed & b.non_negative(ahead + std::min(left, ir::kDimensionBounds.high));
    return right >= 0 ? allowed & b.non_negative(std::min(right, ir::kDimensionBounds.high) - ahead) : allowed;
  });
}

DType softmax_type(const Context& c, DType fallback) {
  const DType dtype = c.dtype_attribute("softmax_precision", fallback);
  if (!is_float(dtype)) c.reject("softmax_precision is {}, but must be a float type", name_of(dtype));
  return dtype;
}

Values attention(Context& c) {
  const bool is_joined = c.rank(c.input(0)) == 3;
  const auto heads = [&](int position, std::string_view count) {
    const ValueId x = c.float_input(position);
    c.expect_rank(x, is_joined ? 3 : 4, "each of Q, K and V");
    if (is_joined) return split_heads(c, x, c.int_attribute(count));
    if (c.flag(count)) c.require_equal(c.shape(x)[1], c.int_attribute(count), "a number of heads");
    return x;
  };
  if (c.has_input(4) != c.has_input(5)) c.reject("past_key and past_value must be given together");
  if (c.has_input(4) && c.has_input(6)) c.reject("nonpad_kv_seqlen cannot be combined with a past");
  const ValueId q = heads(0, "q_num_heads");
  const ValueId k = after_past(c, c.optional_input(4), heads(1, "kv_num_heads"));
  const ValueId v = after_past(c, c.optional_input(5), heads(2, "kv_num_heads"));

  // The stages that qk_matmul_output_mode chooses from.
  Values stages{scaled_scores(c, q, k, c.float_attribute("scale", 0))};
  stages.push_back(soft_capped(c, stages.back(), c.float_attribute("softcap", 0)));
  const ValueId scores = c.has_input(3) ? with_mask(c, stages.back(), c.input(3)) : stages.back();
  stages.push_back(with_place_masks(c, scores, c.has_input(4) ? c.shape(c.input(4))[2] : 0));
  const ValueId logits = c.cast(stages.back(), softmax_type(c, c.dtype(q)));
  const bool may_lack_keys = c.has_input(3) || c.has_input(6) || c.int_attribute("left_window_size", -1) >= 0;
  const ValueId weights = may_lack_keys ? softmax_or_zeros(c, logits) : c.softmax(logits, 3);
  stages.push_back(c.cast(weights, c.dtype(q)));
  const ValueId y = c.cast(mix_values(c, c.cast(stages.back(), c.dtype(v)), v), c.dtype(q));
  const std::int64_t mode = c.int_attribute("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(stages)) c.reject("qk_matmul_output_mode is {}, but must be 0 to 3", mode);
  return {is_joined ? merge_heads(c, y) : y, k, v, nth(stages, mode)};
}

ValueId flex_attention(Context& c) {
  const DType dtype = c.dtype(c.float_input(2));
  const DType wide = softmax_type(c, ir::register_type(dtype));
  const auto modified = [&](std::string_view name, ValueId x) {
    if (!c.has_attribute(name)) return x;
    const Values results = lower_subgraph(c, c.graph_attribute(name), {x});
    if (results.size() != 1) c.reject("{} must give one output", name);
    return c.conform(c.cast(results[0], wide), c.shape(x), name);
  };
  const ValueId scores = scaled_scores(c, c.float_input(0), c.float_input(1), c.float_attribute("scale", 0));
  const ValueId weights = modified("prob_mod", c.softmax(modified("score_mod", c.cast(scores, wide)), 3));
  return c.cast(mix_values(c, weights, c.cast(c.input(2), wide)), dtype);
}

ValueId rotary_embedding(Context& c) {
  c.expect_rank(c.float_input(0), 3, 4, "X");
  const bool is_joined = c.rank(c.input(0)) == 3;
  if (!is_joined) dismiss(c, {"num_heads"});
  const ValueId x = is_joined ? split_heads(c, c.input(0), c.int_attribute("num_heads")) : c.input(0);
  Rotation rotation{c.float_input(1), c.float_input(2), c.flag("interleaved")};
  c.expect_rank(rotation.cosines, c.has_input(3) ? 2 : 3, "the table of cosines");
  const Expr turned = c.flag("rotary_embedding_dim") ? c.int_attribute("rotary_embedding_dim") : c.shape(x)[3];
  c.require_equal(2 * c.shape(rotation.cosines).back(), turned, "twice the width of the table of cosines");
  const Shape rows = part(c.shape(rotation.cosines), 0, 2);
  const Shape places{c.shape(x)[0], c.shape(x)[2]};
  if (c.has_input(3)) {
    rotation = rotation_by_position(c, x, rotation, c.integer_input(3), /*may_be_start=*/false);
  } else {
    c.expect_broadcast(rotation.cosines, joined(places, {turned / 2}), "the table of cosines");
    rotation.row = [&](BodyBuilder&, const Expr& sequence, const Expr& place) {
      return broadcast_index({sequence, place}, places, rows);
    };
  }
  const ValueId y = rotate(c, x, rotation);
  return is_joined ? merge_heads(c, y) : y;
}

}  // namespace

void add_attention_ops(Registry& ops) {
  ops.add("Attention", attention);
  ops.add("RotaryEmbedding", rotary_embedding);
  ops.add("ai.onnx.preview.FlexAttention", flex_attention);
}

}  // namespace smelt::onnx
