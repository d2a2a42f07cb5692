#include "onnx/ops/ml.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numbers>

#include "onnx/ops/compose.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/ops/selection.hpp"
#include "onnx/tensors.hpp"

namespace smelt::onnx {
namespace {

// By Winitzki's approximation of the inverse error function, which ONNX Runtime uses too.
Scalar probit(Scalar chance) {
  constexpr double kShape = 0.147;
  const Scalar x = chance * 2.0 - 1.0;
  const Scalar logarithm = log((1.0 - x) * (x + 1.0));
  const Scalar middle = logarithm * 0.5 + 2 / (std::numbers::pi * kShape);
  const Scalar size = sqrt(sqrt(middle * middle - logarithm / kShape) - middle) * std::numbers::sqrt2;
  return select(x < like(x, 0), -size, size);
}

// Scores of zero take no part, and stay zero.
ValueId softmax_of_non_zeros(Context& c, ValueId scores) {
  const ValueId logits = c.elementwise(DType::F32, {scores}, [](const Scalars& x) {
    return select(abs(x[0]) <= like(x[0], 1e-7), like(x[0], -kInfinity), x[0]);
  });
  return c.softmax(logits, 1);
}

}  // namespace

std::optional<Tensor> list_attribute(const Context& c, std::string_view name) {
  const AttributeProto* given = c.attribute(name);
  if (given == nullptr) return std::nullopt;
  if (given->tensor) return Tensor(given->tensor->dtype(), {given->tensor->element_count()}, given->tensor->storage());
  if (!given->ints.empty()) return integer_tensor(DType::I64, {std::ssize(given->ints)}, given->ints);
  if (!given->floats.empty()) return float_tensor({std::ssize(given->floats)}, given->floats);
  if (given->strings.empty()) return std::nullopt;
  Tensor strings(DType::String, {std::ssize(given->strings)});
  std::ranges::copy(given->strings, strings.elements<std::string>().begin());
  return strings;
}

Tensor one_list_of(const Context& c, std::initializer_list<std::string_view> names) {
  std::vector<Tensor> lists;
  for (const std::string_view name : names) {
    if (auto list = list_attribute(c, name); list && list->element_count() > 0) lists.push_back(std::move(*list));
  }
  if (lists.size() != 1) c.reject("it takes exactly one of the attributes {}", fmt::join(names, ", "));
  return lists.front();
}

ValueId samples_input(Context& c, DType dtype) {
  c.expect_rank(c.input(0), 1, 2, "the input");
  const ValueId x = c.cast(c.input(0), dtype);
  return c.rank(x) == 1 ? c.reshape(x, joined({1}, c.shape(x))) : x;
}

ValueId post_transformed(Context& c, ValueId scores) {
  const std::string_view name = c.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  if (name == "PROBIT") return c.elementwise(DType::F32, {scores}, [](const Scalars& x) { return probit(x[0]); });
  // ONNX Runtime leaves a lone score as it is.
  if (name == "NONE" || c.shape(scores)[1] == 1) return scores;
  if (name == "LOGISTIC") return lower_as(c, "Sigmoid", {scores});
  return name == "SOFTMAX" ? c.softmax(scores, 1) : softmax_of_non_zeros(c, scores);
}

ValueId best_labels(Context& c, ValueId scores, const Tensor& labels) {
  c.require_equal(labels.element_count(), c.shape(scores)[1], "the number of labels");
  const ValueId best = lower_as(c, "ArgMax", {scores}, {with_int("axis", 1), with_int("keepdims", 0)});
  return take(c, c.constant(labels), 0, best);
}

}  // namespace smelt::onnx
