// The operators of ai.onnx.ml that look categories up.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "onnx/ops/ml.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/ops/selection.hpp"
#include "onnx/registry.hpp"
#include "onnx/tensors.hpp"

namespace smelt::onnx {
namespace {

/// Which of several equal keys is found. ONNX Runtime's operators differ.
enum class Repeats : std::uint8_t { First, Last };

// The places of the distinct keys in ascending order, without any NaN.
template <class Keys>
Dims ascending_places(const Keys& keys, Repeats repeats) {
  std::map<std::ranges::range_value_t<Keys>, std::int64_t> places;
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    const auto& key = keys[static_cast<std::size_t>(i)];
    if constexpr (std::is_same_v<Keys, std::vector<double>>) {
      if (std::isnan(key)) continue;
    }
    if (repeats == Repeats::Last || !places.contains(key)) places[key] = i;
  }
  Dims order;
  for (const auto& entry : places) order.push_back(entry.second);
  return order;
}

ValueId vector_of(Context& c, const Dims& integers) {
  return c.constant(integer_tensor(DType::I64, {std::ssize(integers)}, integers));
}

// A binary search, whose few steps are written out.
ValueId find_numbers(Context& c, ValueId x, const Tensor& keys, Repeats repeats, bool finds_nan) {
  const std::vector<double> numbers = numbers_of(keys);
  const Dims order =
      is_float(keys.dtype()) ? ascending_places(numbers, repeats) : ascending_places(integers_of(keys), repeats);
  const std::int64_t count = std::ssize(order);
  const std::int64_t nan_place =
      std::ranges::find_if(numbers, [](double key) { return std::isnan(key); }) - numbers.begin();
  const ValueId places = vector_of(c, order);
  const ValueId sorted = take(c, c.constant(keys), 0, places);
  return c.map(DType::I64, c.shape(x), [&](BodyBuilder& b, const Index& at) {
    const Scalar wanted = b.load(x, at);
    const auto key_at = [&](Scalar position) { return cast(b.load(sorted, {b.as_index(position)}), wanted.type()); };
    Scalar place = b.integer(keys.element_count());
    if (finds_nan) place = select(is_nan(wanted), b.integer(nan_place), place);
    if (count == 0) return place;
    Scalar low = b.integer(0);
    for (std::uint64_t step = std::bit_ceil(order.size()) / 2; step > 0; step /= 2) {
      const Scalar probe = min(low + b.integer(static_cast<std::int64_t>(step)), b.integer(count - 1));
      low = select(key_at(probe) <= wanted, probe, low);
    }
    return select(equal(key_at(low), wanted), b.load(places, {b.as_index(low)}), place);
  });
}

// For each element of `x`, its place among the keys, or else their count.
ValueId find_keys(Context& c, ValueId x, const Tensor& keys, Repeats repeats, bool finds_nan = false) {
  const DType dtype = c.dtype(x);
  if ((dtype == DType::String) != (keys.dtype() == DType::String) || is_float(dtype) != is_float(keys.dtype())) {
    c.reject("its input holds {}, but its keys are {}", name_of(dtype), name_of(keys.dtype()));
  }
  if (dtype != DType::String) return find_numbers(c, x, keys, repeats, finds_nan);
  const ValueId order = vector_of(c, ascending_places(keys.elements<const std::string>(), repeats));
  return c.add(ir::HostCall{"string_find"}, {x, c.constant(keys), order}, {DType::I64, c.shape(x)});
}

ValueId fallback_for(Context& c, DType dtype) {
  Tensor text(DType::String, {1});
  text.elements<std::string>()[0] = c.string_attribute("default_string", "_Unused");
  const Tensor integer = integer_tensor(DType::I64, {1}, {c.int_attribute("default_int64", -1)});
  const Tensor real = float_tensor({1}, {c.float_attribute("default_float", -0.0)});
  const Tensor given = list_attribute(c, "default_tensor")
                           .value_or(dtype == DType::String ? text
                                     : is_float(dtype)      ? real
                                                            : integer);
  if (given.element_count() != 1 || (given.dtype() == DType::String) != (dtype == DType::String)) {
    c.reject("its default_tensor must hold one element of {}", name_of(dtype));
  }
  return c.cast(c.constant(given), dtype);
}

ValueId translate(Context& c, const Tensor& keys, const Tensor& values, Repeats repeats, bool finds_nan = false) {
  c.require_equal(values.element_count(), keys.element_count(), "the number of values");
  const ValueId table = c.concat({c.constant(values), fallback_for(c, values.dtype())}, 0);
  const ValueId places = find_keys(c, c.data_input(0), keys, repeats, finds_nan);
  return c.map(values.dtype(), c.shape(places),
               [&](BodyBuilder& b, const Index& at) { return b.load(table, {b.as_index(b.load(places, at))}); });
}

// From strings to integers or back, as the input's type says.
ValueId translate_either_way(Context& c, const Tensor& strings, const Tensor& integers) {
  const bool has_strings = c.dtype(c.data_input(0)) == DType::String;
  return translate(c, has_strings ? strings : integers, has_strings ? integers : strings, Repeats::Last);
}

ValueId label_encoder(Context& c) {
  if (c.opset() >= 2) {
    return translate(c, one_list_of(c, {"keys_floats", "keys_int64s", "keys_strings", "keys_tensor"}),
                     one_list_of(c, {"values_floats", "values_int64s", "values_strings", "values_tensor"}),
                     Repeats::First, /*finds_nan=*/c.opset() >= 4);
  }
  const Tensor classes = one_list_of(c, {"classes_strings"});
  Dims numbers(static_cast<std::size_t>(classes.element_count()));
  std::iota(numbers.begin(), numbers.end(), 0);
  return translate_either_way(c, classes, integer_tensor(DType::I64, classes.shape(), numbers));
}

ValueId category_mapper(Context& c) {
  return translate_either_way(c, one_list_of(c, {"cats_strings"}), one_list_of(c, {"cats_int64s"}));
}

ValueId one_hot_encoder(Context& c) {
  const Tensor keys = one_list_of(c, {"cats_int64s", "cats_strings"});
  const ValueId x = c.data_input(0);
  const ValueId places = find_keys(c, is_float(c.dtype(x)) ? c.cast(x, DType::I64) : x, keys, Repeats::Last);
  return c.map(DType::F32, joined(c.shape(x), {keys.element_count()}), [&](BodyBuilder& b, const Index& at) {
    const Scalar place = b.load(places, part(at, 0, c.rank(x)));
    const Scalar is_hot = cast(equal(place, b.index(at.back())), DType::F32);
    if (c.flag("zeros", true)) return is_hot;
    return b.check(is_hot, place < b.integer(keys.element_count()), "its input holds an unknown category");
  });
}

}  // namespace

void add_ml_encoder_ops(Registry& ops) {
  ops.add("ai.onnx.ml.CategoryMapper", category_mapper);
  ops.add("ai.onnx.ml.LabelEncoder", label_encoder);
  ops.add("ai.onnx.ml.OneHotEncoder", one_hot_encoder);
}

}  // namespace smelt::onnx
