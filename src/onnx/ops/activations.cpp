// Activation functions.
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

std::function<ValueId(Context&)> activation(Scalar (*formula)(const Context& c, Scalar x)) {
  return [=](Context& c) {
    const ValueId input = c.input(0);
    if (c.dtype(input) == DType::Bool) c.reject("it does not take bool");
    return c.elementwise(c.dtype(input), {input},
                         [&](const Scalars& x) { return cast(formula(c, as_float(x[0])), x[0].type()); });
  };
}

Scalar if_negative(Scalar x, Scalar negative, Scalar otherwise) { return select(x < like(x, 0), negative, otherwise); }

// With the minimum, the estimate of ranges sees that it cannot grow.
Scalar negative_part(Scalar x) { return min(x, like(x, 0)); }

Scalar celu(const Context& c, Scalar x) {
  const double alpha = c.float_attribute("alpha", 1);
  return if_negative(x, (exp(negative_part(x) / alpha) - 1.0) * alpha, x);
}

Scalar elu(const Context& c, Scalar x) {
  return if_negative(x, (exp(negative_part(x)) - 1.0) * c.float_attribute("alpha", 1), x);
}

Scalar selu(const Context& c, Scalar x) {
  const Scalar negative = (exp(negative_part(x)) - 1.0) * c.float_attribute("alpha", 1.67326319217681884765625);
  return if_negative(x, negative, x) * c.float_attribute("gamma", 1.05070102214813232421875);
}

Scalar chosen_gelu(const Context& c, Scalar x) {
  return c.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_by_tanh(x) : gelu(x);
}

Scalar hard_sigmoid(const Context& c, Scalar x) {
  return clamp(x * c.float_attribute("alpha", 0.2) + c.float_attribute("beta", 0.5), 0, 1);
}

Scalar hard_swish(const Context& /*c*/, Scalar x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }

Scalar leaky_relu(const Context& c, Scalar x) { return if_negative(x, x * c.float_attribute("alpha", 0.01), x); }

Scalar shrink(const Context& c, Scalar x) {
  const double limit = c.float_attribute("lambd", 0.5);
  const double bias = c.float_attribute("bias", 0);
  return select(x < like(x, -limit), x + bias, select(x > like(x, limit), x - bias, like(x, 0)));
}

Scalar swish(const Context& c, Scalar x) { return x * apply(Op::Sigmoid, x * c.float_attribute("alpha", 1)); }

Scalar thresholded_relu(const Context& c, Scalar x) {
  return select(x > like(x, c.float_attribute("alpha", 1)), x, like(x, 0));
}

ValueId relu(Context& c) {
  return c.elementwise(c.dtype(c.input(0)), {c.input(0)}, [](const Scalars& x) { return max(x[0], like(x[0], 0)); });
}

ValueId parametric_relu(Context& c) {
  Values values = {c.input(0), c.input(1)};
  c.expect_same_dtype(values);
  // Before opset 7 a vector of slopes ran along the channels.
  if (c.opset() < 7 && c.rank(values[1]) == 1 && c.rank(values[0]) > 2) {
    values[1] = c.reshape(values[1], joined(c.shape(values[1]), Shape(c.shape(values[0]).size() - 2, 1)));
  }
  return c.elementwise(c.dtype(values[0]), values,
                       [](const Scalars& x) { return if_negative(x[0], x[0] * x[1], x[0]); });
}

ValueId gated_swish(Context& c) {
  const Values values = {c.float_input(0), c.float_input(1)};
  c.expect_same_dtype(values);
  return c.elementwise(c.dtype(values[0]), values, [&](const Scalars& x) { return swish(c, x[0]) * x[1]; });
}

ValueId clip(Context& c) {
  const ValueId x = c.input(0);
  return c.map(c.dtype(x), c.shape(x), [&](BodyBuilder& b, const Index& at) {
    Scalar value = b.load(x, at);
    const auto limit = [&](Op op, int position, std::string_view name) {
      if (c.has_attribute(name)) value = apply(op, value, like(value, c.float_attribute(name)));
      if (c.has_input(position)) value = apply(op, value, cast(c.load_single(b, c.input(position)), value.type()));
    };
    limit(Op::Max, 1, "min");
    limit(Op::Min, 2, "max");
    return value;
  });
}

}  // namespace

void add_activation_ops(Registry& ops) {
  ops.add("Celu", activation(celu));
  ops.add("Clip", clip);
  ops.add("Elu", activation(elu));
  ops.add("Gelu", activation(chosen_gelu));
  ops.add("HardSigmoid", activation(hard_sigmoid));
  ops.add("HardSwish", activation(hard_swish));
  ops.add("LeakyRelu", activation(leaky_relu));
  ops.add("Mish", activation([](const Context&, Scalar x) { return x * apply(Op::Tanh, softplus(x)); }));
  ops.add("PRelu", parametric_relu);
  ops.add("Relu", relu);
  ops.add("Selu", activation(selu));
  ops.add("Shrink", activation(shrink));
  ops.add("Softplus", activation([](const Context&, Scalar x) { return softplus(x); }));
  ops.add("Softsign", activation([](const Context&, Scalar x) { return x / (abs(x) + 1.0); }));
  ops.add("SwiGLU", gated_swish);
  ops.add("Swish", activation(swish));
  ops.add("ThresholdedRelu", activation(thresholded_relu));
}

}  // namespace smelt::onnx
