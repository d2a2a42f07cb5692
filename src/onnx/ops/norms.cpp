// Normalisation.
#include "onnx/ops/norms.hpp"

#include "onnx/ops/axes.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5F;

struct Moments {
  Scalar mean;
  Scalar variance;
};

// Two passes, because the mean of squares less the squared mean cancels badly.
ValueId with_moments(Context& c, const Norm& norm, DType dtype, bool collapses,
                     const std::function<Scalar(const Moments&, const Index& at)>& result) {
  const AxisSplit split(c.shape(norm.x), norm.axes);
  return c.reduce(dtype, collapses ? split.collapsed() : c.shape(norm.x), split.chosen(),
                  [&](BodyBuilder& b, const Index& at, const Index& reduced) {
                    const Scalar x = b.load(norm.x, split.replace(at, reduced));
                    const Scalar count = number_like(x, product(split.chosen()));
                    const auto average = [&](Scalar term) { return reduced.empty() ? term : sum(term) / count; };
                    const Scalar mean = average(x);
                    const Scalar deviation = norm.is_centred ? x - mean : x;
                    return cast(result({mean, average(deviation * deviation)}, at), ir::register_type(dtype));
                  });
}

// A vector over the channels, shaped to broadcast over the axes that follow them.
ValueId per_channel(Context& c, int position, const Shape& channels, int trailing_axes, std::string_view what) {
  const ValueId vector = c.float_input(position);
  c.require_equal(product(c.shape(vector)), product(channels), fmt::format("the length of {}", what));
  return c.reshape(vector, joined(channels, Shape(static_cast<std::size_t>(trailing_axes), 1)));
}

Norm trailing_norm(Context& c) {
  dismiss(c, {"stash_type"});  // Statistics are always taken in FP32 or wider.
  const ValueId x = c.float_input(0);
  return {x, axis_range(c.axis(c.int_attribute("axis", -1), c.rank(x)), c.rank(x)),
          c.float_attribute("epsilon", kDefaultEpsilon), c.optional_input(1), c.optional_input(2)};
}

Values layer_norm(Context& c) {
  const Norm norm = trailing_norm(c);
  const ValueId y = norm.result(c);
  if (c.output_count() == 1) return {y};
  const DType stash = c.dtype_attribute("stash_type", DType::F32);
  return {y, norm.mean(c, stash), norm.inverse_deviation(c, stash)};
}

ValueId rms_norm(Context& c) {
  Norm norm = trailing_norm(c);
  norm.is_centred = false;
  return norm.result(c, c.dtype(c.float_input(1)));
}

ValueId instance_norm(Context& c) {
  const ValueId x = c.float_input(0);
  c.expect_rank(x, 2, INT32_MAX, "the input");
  const Shape channels = {c.shape(x)[1]};
  return Norm{x, axis_range(2, c.rank(x)), c.float_attribute("epsilon", kDefaultEpsilon),
              per_channel(c, 1, channels, c.rank(x) - 2, "the scale"),
              per_channel(c, 2, channels, c.rank(x) - 2, "the bias")}
      .result(c);
}

ValueId group_norm(Context& c) {
  const ValueId x = c.float_input(0);
  c.expect_rank(x, 2, INT32_MAX, "the input");
  const Shape shape = c.shape(x);
  dismiss(c, {"stash_type"});
  const std::int64_t groups = c.int_attribute("num_groups");
  if (groups < 1) c.reject("its num_groups must be positive");
  c.require_equal(shape[1] % groups, 0, "the remainder of the channels by num_groups");
  const ValueId grouped = c.reshape(x, joined({shape[0], groups, shape[1] / groups}, part(shape, 2)));
  // Opset 18 has one scale for each group, and later ones have one for each channel.
  const Shape channels = {groups, product(c.shape(c.input(1))) == groups ? Expr(1) : shape[1] / groups};
  const Norm norm{grouped, axis_range(2, c.rank(grouped)), c.float_attribute("epsilon", kDefaultEpsilon),
                  per_channel(c, 1, channels, c.rank(x) - 2, "the scale"),
                  per_channel(c, 2, channels, c.rank(x) - 2, "the bias")};
  return c.reshape(norm.result(c), shape);
}

Values batch_norm(Context& c) {
  const ValueId x = c.float_input(0);
  const Shape shape = c.shape(x);
  const int rank = c.rank(x);
  c.expect_rank(x, 1, INT32_MAX, "the input");
  // Before opset 14, the outputs say whether it trains. Only training has a momentum, and a vector no spatial axis.
  dismiss(c, {"is_test", "momentum", "spatial"});
  const Shape channels = rank == 1 ? Shape{1} : c.flag("spatial", true) ? Shape{shape[1]} : part(shape, 1);
  const auto parameter = [&](int position, std::string_view what) {
    return per_channel(c, position, channels, std::max(rank - 1 - static_cast<int>(channels.size()), 0), what);
  };
  const DType wide = ir::register_type(c.dtype(x));
  ValueId mean = c.cast(parameter(3, "the mean"), wide);
  ValueId variance = c.cast(parameter(4, "the variance"), wide);
  Values outputs = {x};
  if (c.flag("training_mode")) {
    Norm batch{x, axis_range(2, rank)};
    batch.axes.push_back(0);
    const double momentum = c.float_attribute("momentum", 0.9F);
    const auto update = [&](ValueId& statistic, ValueId current, int position) {
      const ValueId running = c.elementwise(c.dtype(c.input(position)), {statistic, current},
                                            [&](const Scalars& v) { return v[0] * momentum + v[1] * (1 - momentum); });
      outputs.push_back(c.reshape(running, channels));
      statistic = current;
    };
    update(mean, batch.mean(c, wide), 3);
    update(variance, batch.variance(c, wide), 4);
  }
  // Constant folding then leaves one multiplication and one addition, which can move into a convolution.
  const double epsilon = c.float_attribute("epsilon", kDefaultEpsilon);
  const ValueId factor = c.elementwise(wide, {parameter(1, "the scale"), variance},
                                       [&](const Scalars& v) { return cast(v[0], wide) / sqrt(v[1] + epsilon); });
  const ValueId shift = c.elementwise(wide, {parameter(2, "the bias"), mean, factor},
                                      [&](const Scalars& v) { return cast(v[0], wide) - v[1] * v[2]; });
  outputs.front() = c.elementwise(c.dtype(x), {x, factor, shift}, [](const Scalars& v) { return v[0] * v[1] + v[2]; });
  return outputs;
}

ValueId mean_variance_norm(Context& c) {
  const ValueId x = c.float_input(0);
  // Before opset 9 it was ONNX Runtime's own, with these two flags.
  const Dims usual = c.flag("across_channels") ? Dims{0, 1, 2, 3} : Dims{0, 2, 3};
  const bool divides = c.flag("normalize_variance", true);
  const Norm norm{x, c.axes(c.has_attribute("axes") ? c.ints_attribute("axes") : usual, c.rank(x))};
  return with_moments(c, norm, c.dtype(x), false, [&](const Moments& moments, const Index& at) {
    const Scalar centred = moments.mean.builder->load(x, at) - moments.mean;
    return divides ? centred / (sqrt(moments.variance) + 1e-9) : centred;
  });
}

ValueId lp_norm(Context& c) {
  const ValueId x = c.float_input(0);
  const int axis = c.axis(c.int_attribute("axis", -1), c.rank(x));
  const std::int64_t p = c.int_attribute("p", 2);
  if (p != 1 && p != 2) c.reject("its p must be 1 or 2");
  return c.reduce(c.dtype(x), c.shape(x), {nth(c.shape(x), axis)},
                  [&](BodyBuilder& b, const Index& at, const Index& reduced) {
                    const Scalar other = b.load(x, with(at, axis, reduced[0]));
                    const Scalar length = p == 1 ? sum(abs(other)) : sqrt(sum(other * other));
                    return select(equal(length, like(length, 0)), length, b.load(x, at) / length);
                  });
}

ValueId local_response_norm(Context& c) {
  const ValueId x = c.float_input(0);
  c.expect_rank(x, 2, INT32_MAX, "the input");
  const std::int64_t size = c.int_attribute("size");
  if (size < 1) c.reject("its size must be positive");
  const double factor = c.float_attribute("alpha", 1e-4F) / static_cast<double>(size);
  return c.reduce(c.dtype(x), c.shape(x), {size}, [&](BodyBuilder& b, const Index& at, const Index& reduced) {
    const Expr channel = at[1] + reduced[0] - (size - 1) / 2;
    const Scalar other = b.load(x, with(at, 1, channel), b.in_range(channel, c.shape(x)[1]));
    const Scalar base = sum(other * other) * factor + c.float_attribute("bias", 1);
    return b.load(x, at) / apply(Op::Pow, base, like(base, c.float_attribute("beta", 0.75)));
  });
}

}  // namespace

ValueId Norm::result(Context& c, std::optional<DType> dtype) const {
  const Shape shape = c.shape(x);
  if (scale) c.expect_broadcast(*scale, shape, "the scale");
  if (bias) c.expect_broadcast(*bias, shape, "the bias");
  return with_moments(c, *this, dtype.value_or(c.dtype(x)), false, [&](const Moments& moments, const Index& at) {
    BodyBuilder& b = *moments.mean.builder;
    const Scalar inverse = 1.0 / sqrt(moments.variance + epsilon);
    Scalar y = b.load(x, at);
    y = (is_centred ? y - moments.mean : y) * inverse;
    if (scale) y = y * cast(c.load_broadcast(b, *scale, at, shape), y.type());
    return bias ? y + cast(c.load_broadcast(b, *bias, at, shape), y.type()) : y;
  });
}

ValueId Norm::mean(Context& c, DType dtype) const {
  return with_moments(c, *this, dtype, true, [](const Moments& moments, const Index&) { return moments.mean; });
}

ValueId Norm::variance(Context& c, DType dtype) const {
  return with_moments(c, *this, dtype, true, [](const Moments& moments, const Index&) { return moments.variance; });
}

ValueId Norm::inverse_deviation(Context& c, DType dtype) const {
  return with_moments(c, *this, dtype, true,
                      [&](const Moments& moments, const Index&) { return 1.0 / sqrt(moments.variance + epsilon); });
}

ValueId log_softmax(Context& c, ValueId x, int axis) {
  const Shape shape = c.shape(x);
  return c.reduce(c.dtype(x), shape, {nth(shape, axis)}, [&](BodyBuilder& b, const Index& at, const Index& reduced) {
    const Scalar other = b.load(x, with(at, axis, reduced[0]));
    const Scalar peak = apply(Op::ReduceMax, other);
    return b.load(x, at) - peak - log(sum(exp(other - peak)));
  });
}

void add_norm_ops(Registry& ops) {
  ops.add("BatchNormalization", batch_norm);
  ops.add("GroupNormalization", group_norm);
  ops.add("InstanceNormalization", instance_norm);
  ops.add("LayerNormalization", layer_norm);
  ops.add("LpNormalization", lp_norm);
  ops.add("LRN", local_response_norm);
  ops.add("MeanVarianceNormalization", mean_variance_norm);
  ops.add("RMSNormalization", rms_norm);
}

}  // namespace smelt::onnx
