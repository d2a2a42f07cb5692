// Classification losses.
#include "onnx/ops/norms.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

ValueId likelihood_loss(Context& c, ValueId log_chances) {
  c.expect_rank(log_chances, 2, INT32_MAX, "the input");
  const Shape from = c.shape(log_chances);
  const Shape samples = joined({from[0]}, part(from, 2));
  const ValueId labels = c.conform(c.integer_input(1), samples, "the target");
  const auto weights =
      c.has_input(2) ? std::optional(c.conform(c.float_input(2), {from[1]}, "the weight")) : std::nullopt;
  c.require(from[1] - 1, "it has no class");

  // A sample's loss and its weight.
  const auto term = [&](BodyBuilder& b, const Index& at) {
    const Scalar label = cast(b.load(labels, at), DType::I64);
    const Scalar is_ignored =
        c.has_attribute("ignore_index") ? equal(label, b.integer(c.int_attribute("ignore_index"))) : b.boolean(false);
    const Expr chosen = checked_index(select(is_ignored, b.integer(0), label), from[1], "a target");
    const Scalar log_chance = b.load(log_chances, joined({at[0], chosen}, part(at, 1)));
    const Scalar weight = weights ? cast(b.load(*weights, {chosen}), log_chance.type()) : like(log_chance, 1);
    const Scalar zero = like(weight, 0);
    return std::pair(select(is_ignored, zero, -log_chance * weight), select(is_ignored, zero, weight));
  };
  const DType dtype = c.dtype(log_chances);
  const std::string_view reduction = c.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none")
    return c.map(dtype, samples, [&](BodyBuilder& b, const Index& at) { return term(b, at).first; });
  return c.reduce(dtype, {}, samples, [&](BodyBuilder& b, const Index&, const Index& sample) {
    const auto [loss, weight] = term(b, sample);
    return reduction == "sum" ? sum(loss) : sum(loss) / sum(weight);
  });
}

Values cross_entropy_loss(Context& c) {
  const ValueId scores = c.float_input(0);
  const ValueId log_chances = log_softmax(c, scores, c.axis(1, c.rank(scores)));
  return {likelihood_loss(c, log_chances), log_chances};
}

}  // namespace

void add_loss_ops(Registry& ops) {
  ops.add("NegativeLogLikelihoodLoss", [](Context& c) { return likelihood_loss(c, c.float_input(0)); });
  ops.add("SoftmaxCrossEntropyLoss", cross_entropy_loss);
}

}  // namespace smelt::onnx
