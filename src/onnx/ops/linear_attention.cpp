// The layers of linear-attention models, which carry a state of fixed size in place of a cache.
#include "onnx/ops/attend.hpp"
#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/recurrence.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

/// All F32 and [batch, heads, length, size]. The last two may have a size of 1, and `rates` one head.
struct Streams {
  ValueId q;
  ValueId k;
  ValueId v;
  std::optional<ValueId> decays{};
  std::optional<ValueId> rates{};
};

Streams read_streams(Context& c) {
  const std::int64_t heads = c.int_attribute("kv_num_heads");
  const auto stream = [&](int position, std::int64_t count) {
    return split_heads(c, c.cast(c.float_input(position), DType::F32), count);
  };
  const ValueId q = stream(0, c.int_attribute("q_num_heads"));
  const Shape keys = with(c.shape(q), 1, heads);
  const ValueId v = stream(2, heads);
  Streams streams{q, c.conform(stream(1, heads), keys, "the key"),
                  c.conform(v, with(keys, 3, c.shape(v)[3]), "the value")};
  const std::string_view rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated") != c.has_input(4) || rule.ends_with("delta") != c.has_input(5)) {
    c.reject("the update rule '{}' takes decay only if it is gated, and beta only if it is a delta rule", rule);
  }
  if (c.has_input(4)) {
    streams.decays = stream(4, heads);
    c.expect_broadcast(*streams.decays, keys, "decay");
  }
  if (c.has_input(5)) {
    c.expect_rank(c.input(5), 3, "beta");
    streams.rates = stream(5, c.shape(c.input(5))[2] == 1 ? 1 : heads);
    c.expect_broadcast(*streams.rates, with(keys, 3, 1), "beta");
  }
  return streams;
}

// The state is [batch, heads, key size, value size].
Values advance_state(const Step& step, const Streams& streams, const Expr& group) {
  Context& c = step.c;
  ValueId state = step.state[0];
  const Shape shape = c.shape(state);
  const auto now = [&](ValueId outer) {
    const ValueId stream = step.take(outer);
    const Shape sizes = c.shape(stream);
    return c.map(DType::F32, {sizes[0], sizes[1], 1, sizes[3]},
                 [&](BodyBuilder& b, const Index& at) { return b.load(stream, with(at, 2, step.time(b))); });
  };
  const auto as_column = [&](ValueId row) { return c.transpose(row, {0, 1, 3, 2}); };
  const auto combine = [&](const Values& operands, const Shape& result,
                           const std::function<Scalar(const Scalars&)>& f) {
    return c.map(DType::F32, result, [&](BodyBuilder& b, const Index& at) {
      Scalars loaded;
      for (const ValueId operand : operands) loaded.push_back(c.load_broadcast(b, operand, at, result));
      return f(loaded);
    });
  };
  if (streams.decays) {
    state = combine({state, as_column(now(*streams.decays))}, shape,
                    [](const Scalars& v) { return v[0] * apply(Op::Exp, v[1]); });
  }
  const ValueId key = now(streams.k);
  ValueId value = now(streams.v);
  if (streams.rates) {
    value = combine({now(*streams.rates), value, c.matmul(key, state)}, with(shape, 2, 1),
                    [](const Scalars& v) { return v[0] * (v[1] - v[2]); });
  }
  state = combine({state, as_column(key), value}, shape, [](const Scalars& v) { return v[0] + v[1] * v[2]; });
  return {state, c.matmul(c.reshape(now(streams.q), {shape[0], shape[1], group, shape[2]}), state)};
}

Values linear_attention(Context& c) {
  dismiss(c, {"chunk_size"});  // A hint for speed.
  const Streams streams = read_streams(c);
  const Shape keys = c.shape(streams.k);
  const Shape shape{keys[0], keys[1], keys[3], c.shape(streams.v)[3]};
  const Expr group = divided_evenly(c, c.shape(streams.q)[1], keys[1], "the number of query heads");
  const DType dtype = c.dtype(c.input(0));
  const ValueId past = c.has_input(3) ? c.conform(c.float_input(3), shape, "past_state") : c.filled(dtype, shape, 0);
  const Values results = recur(c, keys[2], {c.cast(past, DType::F32)},
                               [&](const Step& step) { return advance_state(step, streams, group); });
  const ValueId reads = c.reshape(move_axis(c, results[1], 0, 1), {keys[0], keys[2], keys[1] * group * shape[3]});
  const double scale = c.float_attribute("scale", 0);
  return {c.elementwise(dtype, {reads}, [&](const Scalars& v) { return v[0] * score_scale(v[0], scale, keys[3]); }),
          c.cast(results[0], c.dtype(past))};
}

Values causal_conv_with_state(Context& c) {
  const ValueId x = c.float_input(0);
  c.expect_rank(x, 3, "the input");
  c.expect_rank(c.input(1), 3, "the weights");
  const Shape shape = c.shape(x);
  const auto channels = c.shape(c.input(1))[0].as_constant();
  if (!channels) c.unsupported("the number of channels must be fixed");
  const Shape kept = with(shape, 2, c.as_size(c.shape(c.input(1))[2] - 1, "the kernel's length less 1"));
  const ValueId past = c.has_input(3) ? c.conform(c.input(3), kept, "past_state") : c.filled(c.dtype(x), kept, 0);
  c.expect_same_dtype({x, past});
  const ValueId padded = c.concat({past, x}, 2);
  ValueId y = lower_as(c, "Conv", {padded, c.input(1), c.optional_input(2)}, {with_int("group", *channels)});
  if (c.choice("activation", {"none", "silu", "swish"}) != "none") {
    y = c.elementwise(c.dtype(y), {y}, [](const Scalars& v) { return v[0] * apply(Op::Sigmoid, v[0]); });
  }
  return {y, c.slice(padded, 2, shape[2], kept[2])};
}

}  // namespace

void add_linear_attention_ops(Registry& ops) {
  ops.add("LinearAttention", linear_attention);
  ops.add("CausalConvWithState", causal_conv_with_state);
}

}  // namespace smelt::onnx
