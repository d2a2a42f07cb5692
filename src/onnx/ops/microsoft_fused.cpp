// The activations, norms and products that ONNX Runtime's optimiser fuses, taken apart again.
#include <algorithm>
#include <array>

#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/fused_activation.hpp"
#include "onnx/ops/linear.hpp"
#include "onnx/ops/norms.hpp"
#include "onnx/ops/quantize.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

ValueId with_bias(Context& c) { return add_optional(c, c.float_input(0), c.optional_input(1)); }

ValueId fast_gelu(Context& c, ValueId x) {
  return lower_as(c, "Gelu", {x}, {{.name = "approximate", .strings = {"tanh"}}});
}

ValueId quick_gelu(Context& c) {
  const double alpha = c.float_attribute("alpha", 1.702);
  return c.elementwise(c.dtype(c.float_input(0)), {c.input(0)},
                       [&](const Scalars& v) { return v[0] * apply(Op::Sigmoid, v[0] * alpha); });
}

ValueId bias_split_gelu(Context& c) {
  const ValueId x = with_bias(c);
  const int axis = c.axis(-1, c.rank(x));
  const Expr half = divided_evenly(c, c.shape(x).back(), 2, "the hidden size");
  return lower_as(c, "Mul", {c.slice(x, axis, 0, half), lower_as(c, "Gelu", {c.slice(x, axis, half, half)})});
}

Values skip_norm(Context& c, bool is_simplified) {
  const ValueId sum =
      add_optional(c, add_optional(c, c.float_input(0), c.optional_input(is_simplified ? 3 : 4)), c.input(1));
  const Norm norm{sum,
                  {c.axis(-1, c.rank(sum))},
                  c.float_attribute("epsilon", 1e-12),
                  c.input(2),
                  is_simplified ? std::nullopt : c.optional_input(3),
                  !is_simplified};
  return {norm.result(c), norm.mean(c, DType::F32), norm.inverse_deviation(c, DType::F32), sum};
}

Values simplified_norm(Context& c) {
  dismiss(c, {"stash_type"});  // Statistics are always taken in FP32 or wider.
  const ValueId x = c.float_input(0);
  const std::vector<int> axes = axis_range(c.axis(c.int_attribute("axis", -1), c.rank(x)), c.rank(x));
  const Norm norm{x, axes, c.float_attribute("epsilon", 1e-5), c.float_input(1), std::nullopt, false};
  return {norm.result(c, c.dtype(c.input(1))), norm.inverse_deviation(c, DType::F32)};
}

// The quantised form has the scales and then the zero points of its tables, scale and bias after the mask.
Values embed_norm(Context& c, bool is_quantized) {
  const auto real = [&](int position) {
    if (!is_quantized) return c.input(position);
    return dequantize(c, c.input(position), {c.float_input(position + 6), c.input(position + 11)});
  };
  dismiss(c, {"mask_index_type"});  // The list of outputs says the same.
  const ValueId ids = c.integer_input(0);
  c.expect_rank(ids, 2, "input_ids");
  const Shape shape = c.shape(ids);
  const ValueId positions =
      !is_quantized && c.has_input(8)
          ? c.input(8)
          : c.map(DType::I64, {shape[1]}, [](BodyBuilder& b, const Index& at) { return b.index(at[0]); });
  ValueId sum = add_optional(c, lower_as(c, "Gather", {real(2), ids}), lower_as(c, "Gather", {real(3), positions}));
  if (c.has_input(1)) sum = add_optional(c, sum, lower_as(c, "Gather", {real(4), c.input(1)}));
  const ValueId mask =
      c.has_input(7) ? c.conform(c.integer_input(7), shape, "the mask") : c.filled(DType::I32, shape, 0);
  const ValueId lengths =
      c.reduce(DType::I32, {shape[0]}, {shape[1]}, [&](BodyBuilder& b, const Index& at, const Index& place) {
        const Scalar entry = b.load(mask, joined(at, place));
        return apply(Op::ReduceSum, cast(equal(entry, like(entry, 1)), DType::I64));
      });
  return {Norm{sum, {c.rank(sum) - 1}, c.float_attribute("epsilon", 1e-12), real(5), real(6)}.result(c), lengths, sum};
}

// Each row of the bias serves a run of the input's rows.
ValueId with_bias_for_runs(Context& c, int axis) {
  const Shape shape = c.shape(c.input(0));
  const Expr width = product(part(shape, axis));
  const Expr rows = divided_evenly(c, product(c.shape(c.input(1))), width, "the element count of the bias");
  const Expr run = divided_evenly(c, product(part(shape, 0, axis)), rows, "the number of rows");
  const ValueId x = c.reshape(c.input(0), {rows, run, width});
  return c.reshape(add_optional(c, x, c.reshape(c.input(1), {rows, 1, width})), shape);
}

ValueId bias_softmax(Context& c) {
  const int axis = c.axis(c.int_attribute("axis", 1), c.rank(c.float_input(0)));
  const ValueId x = c.flag("is_inner_broadcast") ? with_bias_for_runs(c, axis) : with_bias(c);
  const Shape shape = c.shape(x);
  return c.reshape(c.softmax(c.reshape(x, joined(part(shape, 0, axis), {product(part(shape, axis))})), axis), shape);
}

ValueId activated(Context& c, ValueId x, const std::vector<double>& parameters) {
  if (!c.has_attribute("activation")) return x;
  std::vector<double> alphas = parameters;
  std::vector<double> betas(parameters.begin() + (parameters.empty() ? 0 : 1), parameters.end());
  return FusedActivation(c, c.string_attribute("activation"), alphas, betas)(c, x);
}

ValueId fused_conv(Context& c) {
  const ValueId y = convolve(c, c.float_input(0), c.input(1), c.optional_input(2));
  return activated(c, add_optional(c, y, c.optional_input(3)), c.floats_attribute("activation_params"));
}

ValueId fused_gemm(Context& c) {
  const ValueId y = general_matmul(c, c.float_input(0), c.input(1), c.optional_input(2));
  const std::string op = c.string_attribute("activation", "");
  if (op.empty()) return y;
  constexpr std::array kFused{"Elu",  "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh",
                              "Selu", "Sigmoid",     "Softplus",  "Softsign",           "Tanh", "ThresholdedRelu"};
  if (std::ranges::count(kFused, op) == 0) c.unsupported("the activation '{}' is not supported", op);
  // The fused node's own attributes are kept, with a prefix.
  Attributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    for (const double value : c.floats_attribute("activation_" + name)) attributes.push_back(with_float(name, value));
  }
  return lower_as(c, op, {y}, attributes);
}

ValueId fused_matmul(Context& c) {
  const auto factor = [&](int position, const std::string& letter) {
    ValueId x = c.float_input(position);
    if (c.flag("transBatch" + letter) && c.rank(x) > 2) x = move_axis(c, x, 0, c.rank(x) - 2);
    return c.flag("trans" + letter) && c.rank(x) > 1 ? transpose_matrices(c, x) : x;
  };
  const ValueId y = broadcast_matmul(c, factor(0, "A"), factor(1, "B"));
  return c.elementwise(c.dtype(y), {y}, [&](const Scalars& v) { return v[0] * c.float_attribute("alpha", 1); });
}

ValueId gemm_fast_gelu(Context& c) {
  return fast_gelu(c, add_optional(c, broadcast_matmul(c, c.input(0), c.input(1)), c.optional_input(2)));
}

}  // namespace

void add_microsoft_fused_ops(Registry& ops) {
  const std::string domain = "com.microsoft.";
  for (const char* op : {"Gelu", "BiasGelu"}) {
    ops.add(domain + op, [](Context& c) { return lower_as(c, "Gelu", {with_bias(c)}); });
  }
  ops.add(domain + "FastGelu", [](Context& c) { return fast_gelu(c, with_bias(c)); });
  ops.add(domain + "QuickGelu", quick_gelu);
  ops.add(domain + "BiasSplitGelu", bias_split_gelu);
  ops.add(domain + "GemmFastGelu", gemm_fast_gelu);
  ops.add(domain + "SkipLayerNormalization", [](Context& c) { return skip_norm(c, false); });
  ops.add(domain + "SkipSimplifiedLayerNormalization", [](Context& c) { return skip_norm(c, true); });
  ops.add(domain + "EmbedLayerNormalization", [](Context& c) { return embed_norm(c, false); });
  ops.add(domain + "QEmbedLayerNormalization", [](Context& c) { return embed_norm(c, true); });
  ops.add(domain + "FusedConv", fused_conv);
  ops.add(domain + "FusedGemm", fused_gemm);
  ops.add(domain + "FusedMatMul", fused_matmul);
  ops.add(domain + "TransposeMatMul", fused_matmul);
  ops.add(domain + "BiasSoftmax", bias_softmax);
  ops.add(domain + "Trilu", [](Context& c) { return lower_as(c, "Trilu", optional_inputs(c), c.node().attributes); });
  // ONNX Runtime puts this one in the default domain.
  ops.add("SimplifiedLayerNormalization", simplified_norm);
}

}  // namespace smelt::onnx
