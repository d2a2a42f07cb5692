#include "onnx/ops/compose.hpp"

#include <algorithm>

#include "onnx/registry.hpp"
#include "onnx/scope.hpp"

namespace smelt::onnx {

ValueId lower_as(Context& c, const std::string& op, const std::vector<std::optional<ValueId>>& inputs,
                 const Attributes& attributes) {
  static const Opsets kOpsets{{"", 23}};
  Scope scope{c.scope().region, nullptr, &kOpsets, c.scope().arguments};
  NodeProto node{.name = c.node().name, .op_type = op, .outputs = {"result"}, .attributes = attributes};
  for (const std::optional<ValueId>& input : inputs) {
    node.inputs.push_back(fmt::format("operand {}", node.inputs.size()));
    scope.names[node.inputs.back()] = input.value_or(Scope::kAbsent);
  }
  Context inner(scope, node);
  inner.set_origins({label_of(c.node())});
  return operators().lower(inner).at(0);
}

std::vector<std::optional<ValueId>> optional_inputs(const Context& c) {
  std::vector<std::optional<ValueId>> inputs;
  inputs.reserve(c.node().inputs.size());
  for (int position = 0; position < c.input_count(); ++position) inputs.push_back(c.optional_input(position));
  return inputs;
}

void refuse_feature(const Context& c, std::string_view feature, std::initializer_list<int> inputs,
                    std::initializer_list<std::string_view> flags) {
  if (std::ranges::any_of(inputs, [&](int position) { return c.has_input(position); }) ||
      std::ranges::any_of(flags, [&](std::string_view name) { return c.flag(name); })) {
    c.unsupported("{} is not supported: export the model without it", feature);
  }
}

Expr divided_evenly(Context& c, const Expr& size, const Expr& parts, std::string_view what) {
  c.require(min(parts - 1, -(size % max(parts, 1))), fmt::format("{} is {{}}, but must be a multiple of {{}}", what),
            {size, parts});
  return size / parts;
}

ValueId add_optional(Context& c, ValueId x, std::optional<ValueId> bias) {
  return bias ? lower_as(c, "Add", {x, bias}) : x;
}

Expr checked_position(BodyBuilder& b, Scalar index, const Expr& extent, const std::string& message) {
  index = cast(index, DType::I64);
  const Scalar clamped = max(min(index, b.index(extent - 1)), b.integer(0));
  return b.as_index(b.check(clamped, equal(clamped, index), message));
}

}  // namespace smelt::onnx
