// ONNX Runtime's quantised forms of plain operators: dequantise, apply, quantise.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/quantize.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// The tensor at `position` is followed by its scale and zero point.
ValueId real_input(Context& c, int position) {
  return dequantize(c, c.input(position), quantization_at(c, position + 1));
}

ValueId unary(Context& c, const std::string& op) {
  const bool channels_last = c.flag("channels_last");
  const ValueId x = real_input(c, 0);
  if (channels_last) c.expect_rank(x, 3, 8, "the input");
  const ValueId y = lower_as(c, op, {channels_last ? move_axis(c, x, c.rank(x) - 1, 1) : x}, c.node().attributes);
  return quantize(c, channels_last ? move_axis(c, y, 1, c.rank(y) - 1) : y, quantization_at(c, 3), c.dtype(c.input(0)));
}

ValueId binary(Context& c, const std::string& op) {
  return quantize(c, lower_as(c, op, {real_input(c, 0), real_input(c, 3)}), quantization_at(c, 6), c.dtype(c.input(0)));
}

ValueId softmax(Context& c) {
  const ValueId x = real_input(c, 0);
  const Shape shape = c.shape(x);
  const int axis = c.axis(c.int_attribute("axis", -1), c.rank(x));
  const bool takes_later_axes = c.int_attribute("opset") < 13;
  const ValueId rows = takes_later_axes ? c.reshape(x, joined(part(shape, 0, axis), {product(part(shape, axis))})) : x;
  return quantize(c, c.reshape(c.softmax(rows, axis), shape), quantization_at(c, 3), c.dtype(c.input(0)));
}

ValueId concat(Context& c) {
  std::vector<std::optional<ValueId>> pieces;
  for (int position = 2; position < c.input_count(); position += 3) pieces.emplace_back(real_input(c, position));
  return quantize(c, lower_as(c, "Concat", pieces, c.node().attributes), quantization_at(c, 0), c.dtype(c.input(2)));
}

ValueId where(Context& c) {
  const ValueId chosen = lower_as(c, "Where", {c.input(0), real_input(c, 1), real_input(c, 4)});
  return quantize(c, chosen, quantization_at(c, 7), c.dtype(c.input(1)));
}

}  // namespace

void add_qlinear_ops(Registry& ops) {
  const std::string prefix = "com.microsoft.QLinear";
  for (const std::string op : {"LeakyRelu", "Sigmoid", "AveragePool", "GlobalAveragePool", "ReduceMean"}) {
    ops.add(prefix + op, [op](Context& c) { return unary(c, op); });
  }
  for (const std::string op : {"Add", "Mul"}) ops.add(prefix + op, [op](Context& c) { return binary(c, op); });
  ops.add(prefix + "Softmax", softmax);
  ops.add(prefix + "Concat", concat);
  ops.add(prefix + "Where", where);
}

}  // namespace smelt::onnx
