// The linear models of ai.onnx.ml.
#include "onnx/ops/compose.hpp"
#include "onnx/ops/linear.hpp"
#include "onnx/ops/ml.hpp"
#include "onnx/registry.hpp"
#include "onnx/tensors.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

ValueId linear_scores(Context& c, std::int64_t count) {
  const std::vector<double> weights = c.floats_attribute("coefficients");
  const std::vector<double> intercepts = c.floats_attribute("intercepts");
  if (count < 1 || weights.empty() || std::ssize(weights) % count != 0) {
    c.reject("its {} coefficients do not make {} rows", weights.size(), count);
  }
  if (!intercepts.empty()) c.require_equal(std::ssize(intercepts), count, "the number of intercepts");
  const ValueId rows = c.constant(float_tensor({count, std::ssize(weights) / count}, weights));
  const ValueId sums = broadcast_matmul(c, samples_input(c, DType::F32), transpose_matrices(c, rows));
  return intercepts.empty() ? sums : add_optional(c, sums, c.constant(float_tensor({count}, intercepts)));
}

// Two classes may share one score, which speaks for the second.
Values binary_classifier(Context& c, const Tensor& labels) {
  const ValueId score = linear_scores(c, 1);
  const ValueId opposed = c.concat({lower_as(c, "Neg", {score}), score}, 1);
  const ValueId complement = c.elementwise(DType::F32, {score}, [](const Scalars& x) { return 1.0 - x[0]; });
  const ValueId both = c.concat({complement, score}, 1);
  // As in ONNX Runtime, no softmax applies to it.
  const std::string_view name = c.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  return {best_labels(c, opposed, labels),
          name.starts_with("SOFTMAX") ? both : post_transformed(c, name == "LOGISTIC" ? opposed : both)};
}

Values linear_classifier(Context& c) {
  dismiss(c, {"multi_class"});  // It says how the model was trained; post_transform says how it scores.
  const Tensor labels = one_list_of(c, {"classlabels_ints", "classlabels_strings"});
  if (labels.element_count() == 2 && c.floats_attribute("intercepts").size() == 1) return binary_classifier(c, labels);
  const ValueId scores = linear_scores(c, labels.element_count());
  return {best_labels(c, scores, labels), post_transformed(c, scores)};
}

}  // namespace

void add_ml_linear_ops(Registry& ops) {
  ops.add("ai.onnx.ml.LinearClassifier", linear_classifier);
  ops.add("ai.onnx.ml.LinearRegressor",
          [](Context& c) { return post_transformed(c, linear_scores(c, c.int_attribute("targets", 1))); });
}

}  // namespace smelt::onnx
