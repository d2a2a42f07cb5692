// Elementwise arithmetic, comparison and logic.

#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

enum class Takes : std::uint8_t { Anything, Numbers, Floats, Bits };
enum class Gives : std::uint8_t { Same, Bool };

// Before opset 7 the second input could be aligned at an axis.
Values aligned(Context& c, Values pair) {
  dismiss(c, {"broadcast"});  // It only permits.
  if (c.opset() >= 7 || !c.has_attribute("axis")) return pair;
  const int rank = c.rank(pair[0]);
  Shape shape = c.shape(pair[1]);
  shape.resize(std::max(shape.size(), static_cast<std::size_t>(rank - c.axis(c.int_attribute("axis"), rank))), 1);
  return {pair[0], c.reshape(pair[1], shape)};
}

// All the inputs, which must share a type that the operator takes.
Values operands(Context& c, Takes takes, int count) {
  Values values;
  for (int position = 0; position < c.input_count(); ++position) {
    values.push_back(takes == Takes::Anything ? c.data_input(position) : c.input(position));
  }
  if (std::ssize(values) != count) c.reject("it takes {} inputs, but is given {}", count, values.size());
  c.expect_same_dtype(values);
  const DType dtype = c.dtype(values.front());
  const bool is_taken = takes == Takes::Floats    ? is_float(dtype)
                        : takes == Takes::Numbers ? dtype != DType::Bool
                                                  : takes == Takes::Anything || !is_float(dtype);
  if (!is_taken) c.reject("it does not take {}", name_of(dtype));
  return count == 2 ? aligned(c, values) : values;
}

ValueId apply_to(Context& c, Takes takes, Gives gives, int count,
                 const std::function<Scalar(const Scalars&)>& formula) {
  const Values values = operands(c, takes, count);
  return c.elementwise(gives == Gives::Bool ? DType::Bool : c.dtype(values.front()), values, formula);
}

std::function<ValueId(Context&)> unary(Op op, Takes takes = Takes::Floats) {
  return
      [=](Context& c) { return apply_to(c, takes, Gives::Same, 1, [&](const Scalars& x) { return apply(op, x[0]); }); };
}

std::function<ValueId(Context&)> binary(Op op, Takes takes, bool swapped = false) {
  return [=](Context& c) {
    return apply_to(c, takes, is_comparison(op) ? Gives::Bool : Gives::Same, 2,
                    [&](const Scalars& x) { return swapped ? apply(op, x[1], x[0]) : apply(op, x[0], x[1]); });
  };
}

std::function<ValueId(Context&)> variadic(Op op, bool averages = false) {
  return [=](Context& c) {
    return apply_to(c, Takes::Numbers, Gives::Same, std::max(c.input_count(), 1), [&](const Scalars& x) {
      Scalar total = x.front();
      for (std::size_t i = 1; i < x.size(); ++i) total = apply(op, total, x[i]);
      return averages ? total / static_cast<double>(x.size()) : total;
    });
  };
}

ValueId power(Context& c) {
  const DType dtype = c.dtype(c.input(0));
  if (dtype == DType::Bool) c.reject("it does not take bool");
  const bool is_root = c.known_number(c.input(1)) == 0.5;
  return c.elementwise(dtype, aligned(c, {c.input(0), c.input(1)}), [&](const Scalars& x) {
    const Scalar base = is_float(x[1].type()) ? as_float(x[0]) : x[0];
    return cast(is_root ? sqrt(base) : apply(Op::Pow, base, cast(x[1], base.type())), ir::register_type(dtype));
  });
}

ValueId modulo(Context& c) {
  const bool follows_dividend = c.flag("fmod");
  const bool is_positive = !is_float(c.dtype(c.input(1))) && c.known_number(c.input(1)) > 0.0;
  return apply_to(c, Takes::Numbers, Gives::Same, 2, [&](const Scalars& x) {
    const Scalar rest = apply(Op::Rem, x[0], x[1]);
    if (follows_dividend) return rest;
    const Scalar zero = like(rest, 0);
    // This keeps the formula of a padded size short.
    if (is_positive) return select(rest < zero, rest + x[1], rest);
    const Scalar adjusted = select(apply(Op::Xor, rest < zero, x[1] < zero), rest + x[1], rest);
    const Scalar signed_zero = is_float(rest.type()) ? select(x[1] < zero, like(rest, -0.0), zero) : zero;
    return select(equal(rest, zero), signed_zero, adjusted);
  });
}

ValueId bit_shift(Context& c) {
  return binary(c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::ShiftLeft : Op::ShiftRight, Takes::Bits)(c);
}

ValueId sign(Context& c) {
  return apply_to(c, Takes::Numbers, Gives::Same, 1, [](const Scalars& x) {
    const Scalar zero = like(x[0], 0);
    return select(x[0] > zero, like(zero, 1), select(x[0] < zero, like(zero, -1), x[0]));
  });
}

ValueId error_function(Context& c) {
  return apply_to(c, Takes::Numbers, Gives::Same, 1,
                  [](const Scalars& x) { return cast(apply(Op::Erf, as_float(x[0])), x[0].type()); });
}

ValueId is_infinite(Context& c) {
  return apply_to(c, Takes::Floats, Gives::Bool, 1, [&](const Scalars& x) {
    BodyBuilder& b = *x[0].builder;
    return (b.boolean(c.flag("detect_positive", true)) & equal(x[0], like(x[0], kInfinity))) |
           (b.boolean(c.flag("detect_negative", true)) & equal(x[0], like(x[0], -kInfinity)));
  });
}

ValueId where(Context& c) {
  const Values values = {c.input(0), c.data_input(1), c.data_input(2)};
  c.expect_same_dtype({values[1], values[2]});
  return c.elementwise(c.dtype(values[1]), values,
                       [](const Scalars& x) { return select(cast(x[0], DType::Bool), x[1], x[2]); });
}

}  // namespace

void add_arithmetic_ops(Registry& ops) {
  ops.add("Abs", unary(Op::Abs, Takes::Numbers));
  ops.add("Acos", unary(Op::Acos));
  ops.add("Acosh", unary(Op::Acosh));
  ops.add("Asin", unary(Op::Asin));
  ops.add("Asinh", unary(Op::Asinh));
  ops.add("Atan", unary(Op::Atan));
  ops.add("Atanh", unary(Op::Atanh));
  ops.add("BitwiseNot", unary(Op::Not, Takes::Bits));
  ops.add("Ceil", unary(Op::Ceil));
  ops.add("Cos", unary(Op::Cos));
  ops.add("Cosh", unary(Op::Cosh));
  ops.add("Erf", error_function);
  ops.add("Exp", unary(Op::Exp));
  ops.add("Floor", unary(Op::Floor));
  ops.add("IsInf", is_infinite);
  ops.add("IsNaN", [](Context& c) {
    return apply_to(c, Takes::Floats, Gives::Bool, 1, [](const Scalars& x) { return is_nan(x[0]); });
  });
  ops.add("Log", unary(Op::Log));
  ops.add("Neg", unary(Op::Neg, Takes::Numbers));
  ops.add("Not", unary(Op::Not, Takes::Bits));
  ops.add("Reciprocal", [](Context& c) {
    return apply_to(c, Takes::Floats, Gives::Same, 1, [](const Scalars& x) { return 1.0 / x[0]; });
  });
  ops.add("Round", unary(Op::Round));
  ops.add("Sigmoid", unary(Op::Sigmoid));
  ops.add("Sign", sign);
  ops.add("Sin", unary(Op::Sin));
  ops.add("Sinh", unary(Op::Sinh));
  ops.add("Sqrt", unary(Op::Sqrt));
  ops.add("Tan", unary(Op::Tan));
  ops.add("Tanh", unary(Op::Tanh));

  ops.add("Add", binary(Op::Add, Takes::Numbers));
  ops.add("And", binary(Op::And, Takes::Bits));
  ops.add("BitShift", bit_shift);
  ops.add("BitwiseAnd", binary(Op::And, Takes::Bits));
  ops.add("BitwiseOr", binary(Op::Or, Takes::Bits));
  ops.add("BitwiseXor", binary(Op::Xor, Takes::Bits));
  ops.add("Div", binary(Op::Div, Takes::Numbers));
  ops.add("Equal", binary(Op::Equal, Takes::Anything));
  ops.add("Greater", binary(Op::Less, Takes::Numbers, true));
  ops.add("GreaterOrEqual", binary(Op::LessEqual, Takes::Numbers, true));
  ops.add("Less", binary(Op::Less, Takes::Numbers));
  ops.add("LessOrEqual", binary(Op::LessEqual, Takes::Numbers));
  ops.add("Mod", modulo);
  ops.add("Mul", binary(Op::Mul, Takes::Numbers));
  ops.add("Or", binary(Op::Or, Takes::Bits));
  ops.add("Pow", power);
  ops.add("Sub", binary(Op::Sub, Takes::Numbers));
  ops.add("Xor", binary(Op::Xor, Takes::Bits));

  ops.add("Max", variadic(Op::Max));
  ops.add("Mean", variadic(Op::Add, true));
  ops.add("Min", variadic(Op::Min));
  ops.add("Sum", variadic(Op::Add));
  ops.add("Where", where);
}

}  // namespace smelt::onnx
