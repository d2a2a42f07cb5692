// Operators that ONNX withdrew or never had, but that old converters and ONNX Runtime write into the default domain.
#include "onnx/ops/compose.hpp"
#include "onnx/ops/fused_activation.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/tensors.hpp"

namespace smelt::onnx {
namespace {

ValueId parametric_activation(Context& c) {
  std::vector<double> alphas = c.floats_attribute("alpha");
  std::vector<double> betas = c.floats_attribute("beta");
  return FusedActivation(c, c.node().op_type, alphas, betas)(c, c.float_input(0));
}

ValueId parametric_softplus(Context& c) {
  return c.elementwise(c.dtype(c.float_input(0)), {c.input(0)}, [&](const Scalars& x) {
    return softplus(x[0] * c.float_attribute("beta", 1)) * c.float_attribute("alpha", 1);
  });
}

ValueId scale(Context& c) {
  return c.elementwise(c.dtype(c.float_input(0)), {c.input(0)},
                       [&](const Scalars& x) { return x[0] * c.float_attribute("scale", 1); });
}

ValueId image_scaler(Context& c) {
  c.expect_rank(c.input(0), 4, "the input");
  const std::vector<double> bias = c.floats_attribute("bias");
  if (bias.empty()) return scale(c);
  c.require_equal(c.shape(c.input(0))[1], std::ssize(bias), "the number of channels");
  const ValueId offsets = c.constant(float_tensor({std::ssize(bias), 1, 1}, bias));
  return add_optional(c, scale(c), c.cast(offsets, c.dtype(c.input(0))));
}

ValueId crop(Context& c) {
  ValueId x = c.input(0);
  c.expect_rank(x, 4, "the input");
  const Dims border = c.ints_attribute("border");  // left, top, right, bottom
  const Dims sizes = c.ints_attribute("scale");    // height, width
  if (border.size() != 4) c.reject("its border must have 4 entries");
  for (const int axis : {2, 3}) {
    const Expr start = c.as_size(nth(border, 3 - axis), "a border");
    const Expr room = nth(c.shape(x), axis) - start;
    const Expr size = c.as_size(sizes.empty() ? room - nth(border, 5 - axis) : nth(sizes, axis - 2), "a cropped size");
    c.require(room - size, "the crop reaches past the image");
    x = c.slice(x, axis, start, size);
  }
  return x;
}

}  // namespace

void add_legacy_ops(Registry& ops) {
  ops.add("Affine", parametric_activation);
  ops.add("Crop", crop);
  ops.add("DynamicSlice", [](Context& c) { return lower_as(c, "Slice", optional_inputs(c)); });
  ops.add("ImageScaler", image_scaler);
  for (const char* op : {"MemcpyFromHost", "MemcpyToHost"}) ops.add(op, [](Context& c) { return c.any_input(0); });
  ops.add("ParametricSoftplus", parametric_softplus);
  ops.add("Scale", scale);
  ops.add("ScaledTanh", parametric_activation);
}

}  // namespace smelt::onnx
