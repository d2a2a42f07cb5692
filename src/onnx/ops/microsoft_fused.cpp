// The activations, norms and products that ONNX Runtime's optimiser fuses, taken apart again.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/fused_activation.hpp"
#include "onnx/ops/linear.hpp"
#include "onnx/ops/norms.hpp"
#include "onnx/ops/quantize.hpp"
#include "onnx/registry.hpp"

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

ValueId bias_softmax(Context& c) {
  const ValueId x = with_bias(c);
  const Shape shape = c.shape(x);
  const int axis = c.axis(c.int_attribute("axis", 1), c.rank(x));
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
  std::vector<double> parameters = c.floats_attribute("activation_alpha");
  for (const double beta : c.floats_attribute("activation_beta")) parameters.push_back(beta);
  return activated(c, general_matmul(c, c.float_input(0), c.input(1), c.optional_input(2)), parameters);
}

ValueId fused_matmul(Context& c) {
  const auto factor = [&](int position, const std::string& letter) {
    ValueId x = c.float_input(position);
    if (c.rank(x) < 2) return x;
    if (c.flag("transBatch" + letter)) x = move_axis(c, x, 0, c.rank(x) - 2);
    return c.flag("trans" + letter) ? transpose_matrices(c, x) : x;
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
