// What a module of PyTorch's needs and ONNX cannot say, such as the guards of torch.export.
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

/// Fails the run unless its first input is true, and passes on the second, if there is one. Each `{}` in the message
/// stands for the next of the others.
Values require(Context& c) {
  std::vector<Expr> shown;
  for (int i = 2; i < c.input_count(); ++i) shown.push_back(c.integer(c.input(i)));
  c.require(c.integer(c.input(0)) - 1, c.string_attribute("message"), shown);
  return c.has_input(1) ? Values{c.any_input(1)} : Values{};
}

/// Passes on indices that may not count from the end.
ValueId non_negative(Context& c) {
  const ValueId indices = c.integer_input(0);
  return c.map(c.dtype(indices), c.shape(indices), [&](BodyBuilder& b, const Index& at) {
    const Scalar index = b.load(indices, at);
    return b.check(index, index >= b.integer(0, index.type()), "an index is negative");
  });
}

/// Python's division of two sizes. Spelled with ONNX's, which truncates, its formula would be several times as long.
ValueId floor_div(Context& c) {
  const Expr a = c.integer(c.input(0));
  const Expr b = c.integer(c.input(1));
  return c.from_integers({provably_non_negative(b) ? a / b : a / max(b, 0) + -a / max(-b, 0)}, {1});
}

}  // namespace

void add_torch_ops(Registry& ops) {
  ops.add("ai.smelt.Require", Lowering(require));
  ops.add("ai.smelt.NonNegative", non_negative);
  ops.add("ai.smelt.FloorDiv", floor_div);
}

}  // namespace smelt::onnx
