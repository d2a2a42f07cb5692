// The activations, norms and products that ONNX Runtime's optimiser fuses, taken apart again.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/fused_activation.hpp"
#include "onnx/ops/linear.hpp"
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

ValueId normalized(Context& c, const std::string& op, const std::vector<std::optional<ValueId>>& inputs) {
  const ValueId y = lower_as(c, op, inputs, {with_float("epsilon", c.float_attribute("epsilon", 1e-12))});
  return c.cast(y, c.dtype(inputs[0].value_or(y)));
}

// The mean and the inverse deviation, which only training reads.
void refuse_statistics(const Context& c, std::initializer_list<int> outputs) {
  for (const int position : outputs) {
    if (c.wants_output(position)) c.unsupported("its output {} is for training: export for inference", position);
  }
}

Values skip_norm(Context& c, bool is_simplified) {
  refuse_statistics(c, {1, 2});
  const ValueId sum =
      add_optional(c, add_optional(c, c.float_input(0), c.optional_input(is_simplified ? 3 : 4)), c.input(1));
  const ValueId y = is_simplified ? normalized(c, "RMSNormalization", {sum, c.input(2)})
                                  : normalized(c, "LayerNormalization", {sum, c.input(2), c.optional_input(3)});
  return {y, y, y, sum};
}

ValueId simplified_norm(Context& c) {
  refuse_statistics(c, {1});
  return lower_as(c, "RMSNormalization", {c.input(0), c.input(1)}, c.node().attributes);
}

Values embed_norm(Context& c) {
  const ValueId ids = c.integer_input(0);
  c.expect_rank(ids, 2, "input_ids");
  const Shape shape = c.shape(ids);
  const ValueId positions =
      c.has_input(8) ? c.input(8)
                     : c.map(DType::I64, {shape[1]}, [](BodyBuilder& b, const Index& at) { return b.index(at[0]); });
  ValueId sum =
      add_optional(c, lower_as(c, "Gather", {c.input(2), ids}), lower_as(c, "Gather", {c.input(3), positions}));
  if (c.has_input(1)) sum = add_optional(c, sum, lower_as(c, "Gather", {c.input(4), c.input(1)}));
  const ValueId mask =
      c.has_input(7) ? c.conform(c.integer_input(7), shape, "the mask") : c.filled(DType::I32, shape, 0);
  const ValueId lengths =
      c.reduce(DType::I32, {shape[0]}, {shape[1]}, [&](BodyBuilder& b, const Index& at, const Index& place) {
        const Scalar entry = b.load(mask, joined(at, place));
        return apply(Op::ReduceSum, cast(equal(entry, like(entry, 1)), DType::I64));
      });
  return {normalized(c, "LayerNormalization", {sum, c.input(5), c.input(6)}), lengths, sum};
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
  ops.add(domain + "EmbedLayerNormalization", embed_norm);
  ops.add(domain + "FusedConv", fused_conv);
  ops.add(domain + "FusedGemm", fused_gemm);
  ops.add(domain + "FusedMatMul", fused_matmul);
  // ONNX Runtime puts this one in the default domain.
  ops.add("SimplifiedLayerNormalization", simplified_norm);
}

}  // namespace smelt::onnx
