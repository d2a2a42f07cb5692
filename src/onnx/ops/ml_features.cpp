// The operators of ai.onnx.ml that prepare numeric features.
#include "onnx/ops/compose.hpp"
#include "onnx/ops/ml.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// A list with one entry, or one for each feature of `x`.
ValueId for_each_feature(Context& c, std::string_view name, ValueId x, std::optional<double> fallback = {}) {
  const std::optional<Tensor> list = list_attribute(c, name);
  if (!list && !fallback) c.reject("its attribute '{}' is missing", name);
  if (!list) return c.filled(DType::F32, {}, fallback.value_or(0));
  if (list->dtype() == DType::String) c.reject("its attribute '{}' must hold numbers", name);
  const ValueId entries = c.constant(*list);
  if (list->element_count() == 1) return c.reshape(entries, {});
  c.expect_rank(x, 1, INT32_MAX, "the input");
  c.require_equal(c.shape(x).back(), list->element_count(), "the number of features");
  return entries;
}

ValueId scaler(Context& c) {
  const ValueId x = c.input(0);
  const DType type = c.dtype(x) == DType::F64 ? DType::F64 : DType::F32;
  return c.elementwise(
      DType::F32, {x, for_each_feature(c, "offset", x, 0), for_each_feature(c, "scale", x, 1)},
      [&](const Scalars& v) { return cast((cast(v[0], type) - cast(v[1], type)) * cast(v[2], type), DType::F32); });
}

ValueId imputer(Context& c) {
  const ValueId x = c.input(0);
  const bool has_floats = is_float(c.dtype(x));
  const double missing_float = c.float_attribute("replaced_value_float", 0);
  const std::int64_t missing_integer = c.int_attribute("replaced_value_int64", 0);
  const ValueId fills = for_each_feature(c, has_floats ? "imputed_value_floats" : "imputed_value_int64s", x);
  return c.elementwise(c.dtype(x), {x, fills}, [&](const Scalars& v) {
    const Scalar missing = has_floats ? like(v[0], missing_float) : v[0].builder->integer(missing_integer, v[0].type());
    return select(equal(v[0], missing) | (is_nan(v[0]) & is_nan(missing)), cast(v[1], v[0].type()), v[0]);
  });
}

ValueId normalizer(Context& c) {
  c.expect_rank(c.input(0), 1, 2, "the input");
  const ValueId x = c.cast(c.input(0), DType::F32);
  const std::string_view norm = c.choice("norm", {"MAX", "L1", "L2"});
  return c.reduce(DType::F32, c.shape(x), {c.shape(x).back()}, [&](BodyBuilder& b, const Index& at, const Index& i) {
    const Scalar other = b.load(x, with(at, c.rank(x) - 1, i[0]));
    const Scalar length = norm == "MAX"  ? apply(Op::ReduceMax, other)
                          : norm == "L1" ? sum(abs(other))
                                         : sqrt(sum(other * other));
    return b.load(x, at) / select(equal(length, like(length, 0)), like(length, 1), length);
  });
}

ValueId binarizer(Context& c) {
  return c.elementwise(c.dtype(c.input(0)), {c.input(0)}, [&](const Scalars& v) {
    const Scalar x = as_float(v[0]);
    const Scalar is_above = cast(x > like(x, c.float_attribute("threshold", 0)), v[0].type());
    return x.builder->check(is_above, !is_nan(x), "its input holds a NaN");
  });
}

ValueId array_feature_extractor(Context& c) {
  ValueId x = c.data_input(0);
  c.expect_rank(x, 1, INT32_MAX, "the input");
  if (c.rank(x) == 1) x = c.reshape(x, joined({1}, c.shape(x)));
  const ValueId indices = c.reshape(c.integer_input(1), {product(c.shape(c.input(1)))});
  return lower_as(c, "Gather", {x, indices}, {with_int("axis", -1)});
}

// Each input is cut or filled with zeros to its stated width.
ValueId feature_vectorizer(Context& c) {
  const Dims widths = c.ints_attribute("inputdimensions");
  if (std::ssize(widths) != c.input_count()) c.reject("its inputdimensions must have one entry for each input");
  std::vector<std::optional<ValueId>> pieces;
  for (const ValueId given : c.inputs()) {
    const Shape shape = c.rank(given) < 2 ? joined({1}, c.shape(given)) : c.shape(given);
    const Shape rows{shape[0], product(part(shape, 1))};
    const ValueId x = c.reshape(given, rows);
    const Expr width = c.as_size(widths[pieces.size()], "an entry of inputdimensions");
    pieces.emplace_back(c.map(DType::F32, {rows[0], width}, [&](BodyBuilder& b, const Index& at) {
      return cast(b.load(x, at, b.in_range(at[1], rows[1])), DType::F32);
    }));
  }
  return lower_as(c, "Concat", pieces, {with_int("axis", 1)});
}

}  // namespace

void add_ml_feature_ops(Registry& ops) {
  ops.add("ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor);
  ops.add("ai.onnx.ml.Binarizer", binarizer);
  ops.add("ai.onnx.ml.FeatureVectorizer", feature_vectorizer);
  ops.add("ai.onnx.ml.Imputer", imputer);
  ops.add("ai.onnx.ml.Normalizer", normalizer);
  ops.add("ai.onnx.ml.Scaler", scaler);
}

}  // namespace smelt::onnx
