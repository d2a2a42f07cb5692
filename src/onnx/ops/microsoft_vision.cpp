// What ONNX Runtime's optimiser leaves in diffusion and other image models, mostly with the channels last.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

ValueId channels_first(Context& c, ValueId x) {
  c.expect_rank(x, 3, INT32_MAX, "an image");
  return move_axis(c, x, c.rank(x) - 1, 1);
}

ValueId channels_last(Context& c, ValueId x) { return move_axis(c, x, 1, c.rank(x) - 1); }

ValueId group_norm(Context& c, ValueId x) {
  const bool is_last = c.flag("channels_last", true);
  const ValueId y = lower_as(
      c, "GroupNormalization", {is_last ? channels_first(c, x) : x, c.input(1), c.input(2)},
      {with_int("num_groups", c.int_attribute("groups")), with_float("epsilon", c.float_attribute("epsilon", 1e-5))});
  const ValueId activated = c.flag("activation") ? lower_as(c, "Swish", {y}) : y;
  return is_last ? channels_last(c, activated) : activated;
}

Values skip_group_norm(Context& c) {
  const ValueId x = c.float_input(0);
  c.expect_rank(x, 4, "the input");
  const bool is_last = c.flag("channels_last", true);
  // A bias is [channels], and a skip may be [batch, channels].
  const auto spread = [&](ValueId addend) {
    if (c.rank(addend) == 4) return addend;
    c.expect_rank(addend, 1, 2, "the skip or the bias");
    const Shape shape = c.shape(addend);
    const Expr batch = shape.size() == 2 ? shape[0] : 1;
    return c.reshape(addend, is_last ? Shape{batch, 1, 1, shape.back()} : Shape{batch, shape.back(), 1, 1});
  };
  ValueId sum = add_optional(c, x, spread(c.input(3)));
  if (c.has_input(4)) sum = add_optional(c, sum, spread(c.input(4)));
  return {group_norm(c, sum), sum};
}

ValueId nhwc_conv(Context& c) {
  const ValueId x = channels_first(c, c.input(0));
  const ValueId weights = channels_first(c, c.input(1));
  return channels_last(c, lower_as(c, "Conv", {x, weights, c.optional_input(2)}, c.node().attributes));
}

ValueId nhwc_max_pool(Context& c) {
  return channels_last(c, lower_as(c, "MaxPool", {channels_first(c, c.input(0))}, c.node().attributes));
}

}  // namespace

void add_microsoft_vision_ops(Registry& ops) {
  const std::string domain = "com.microsoft.";
  ops.add(domain + "BiasAdd", [](Context& c) { return lower_as(c, "Sum", optional_inputs(c)); });
  ops.add(domain + "GridSample",
          [](Context& c) { return lower_as(c, "GridSample", optional_inputs(c), c.node().attributes); });
  ops.add(domain + "GroupNorm", [](Context& c) { return group_norm(c, c.float_input(0)); });
  ops.add(domain + "NhwcConv", nhwc_conv);
  ops.add(domain + "NhwcMaxPool", nhwc_max_pool);
  ops.add(domain + "SkipGroupNorm", skip_group_norm);
}

}  // namespace smelt::onnx
