// Operators that make a tensor from attributes and sizes.
#include <algorithm>

#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/tensors.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

ValueId constant(Context& c) {
  for (const AttributeProto& given : c.node().attributes) {
    const AttributeProto* value = given.name.find("value") != std::string::npos ? c.attribute(given.name) : nullptr;
    if (value == nullptr) continue;
    if (value->tensor) return c.constant(*value->tensor);
    const auto dims = [&](const auto& list) { return given.name.ends_with('s') ? Dims{std::ssize(list)} : Dims{}; };
    if (given.name.starts_with("value_int"))
      return c.constant(integer_tensor(DType::I64, dims(value->ints), value->ints));
    if (given.name.starts_with("value_float")) return c.constant(float_tensor(dims(value->floats), value->floats));
    if (given.name.starts_with("value_string")) {
      Tensor strings(DType::String, dims(value->strings));
      if (strings.element_count() != std::ssize(value->strings)) break;
      std::ranges::copy(value->strings, strings.elements<std::string>().begin());
      return c.constant(strings);
    }
  }
  c.reject("it has no value");
}

ValueId constant_of_shape(Context& c) {
  const Shape shape = c.sizes(c.integer_input(0));
  const AttributeProto* value = c.attribute("value");
  if (value == nullptr) return c.filled(DType::F32, shape, 0);
  if (!value->tensor || value->tensor->dtype() == DType::String) c.reject("its value must be a tensor of one number");
  const ValueId element = c.constant(*value->tensor);
  return c.map(c.dtype(element), shape, [&](BodyBuilder& b, const Index&) { return c.load_single(b, element); });
}

Expr range_length(Context& c, const Values& bounds) {
  const auto start = is_float(c.dtype(bounds[0])) ? std::nullopt : c.known_integers(bounds[0]);
  const auto delta = c.known_number(bounds[2]);
  if (delta == 0.0) c.reject("its step is 0");
  if (start && delta) {
    const auto step = static_cast<std::int64_t>(*delta);
    const Expr span = c.integer(bounds[1]) - start->at(0);
    return max(step > 0 ? ceil_div(span, step) : ceil_div(-span, -step), 0);
  }
  return max(
      c.integer(c.map(DType::I64, {},
                      [&](BodyBuilder& b, const Index&) {
                        const auto bound = [&](std::size_t i) { return cast(c.load_single(b, bounds[i]), DType::F64); };
                        const Scalar steps = apply(Op::Ceil, (bound(1) - bound(0)) / bound(2));
                        return b.check(cast(steps, DType::I64), !equal(bound(2), like(steps, 0)), "its step is 0");
                      })),
      0);
}

ValueId range(Context& c, ValueId step) {
  dismiss(c, {"stash_type"});  // Narrow floats are always stepped in FP32.
  const Values bounds = {c.input(0), c.input(1), step};
  c.expect_same_dtype(bounds);
  const Expr length = c.as_size(range_length(c, bounds), "its length");
  return c.map(c.dtype(bounds[0]), {length}, [&](BodyBuilder& b, const Index& at) {
    const Scalar start = c.load_single(b, bounds[0]);
    const Scalar delta = c.load_single(b, bounds[2]);
    if (start.type() == DType::I64) return b.index(b.as_index(start) + at[0] * b.as_index(delta));
    return start + number_like(start, at[0]) * delta;
  });
}

ValueId eye_like(Context& c) {
  const ValueId x = c.input(0);
  c.expect_rank(x, 2, "the input");
  const DType dtype = c.dtype_attribute("dtype", c.dtype(x));
  return c.map(dtype, c.shape(x), [&](BodyBuilder& b, const Index& at) {
    return cast(b.in_range(at[1] - at[0] - c.int_attribute("k", 0), 1), dtype);
  });
}

ValueId shape_of(Context& c) {
  const Shape shape = c.shape(c.data_input(0));
  const auto rank = std::ssize(shape);
  const auto place = [&](std::int64_t axis) {
    return static_cast<int>(std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = place(c.int_attribute("start", 0));
  const int end = std::max(start, place(c.int_attribute("end", rank)));
  return c.from_integers(part(shape, start, end), {end - start});
}

}  // namespace

void add_generator_ops(Registry& ops) {
  ops.add("Constant", constant);
  ops.add("ConstantOfShape", constant_of_shape);
  ops.add("EyeLike", eye_like);
  ops.add("Range", [](Context& c) { return range(c, c.input(2)); });
  ops.add("com.microsoft.Range",
          [](Context& c) { return range(c, c.has_input(2) ? c.input(2) : c.filled(c.dtype(c.input(0)), {}, 1)); });
  ops.add("Shape", shape_of);
  ops.add("Size", [](Context& c) { return c.scalar(product(c.shape(c.data_input(0)))); });
}

}  // namespace smelt::onnx
