#include "onnx/ops/containers.hpp"

#include "onnx/regions.hpp"
#include "onnx/scope.hpp"

namespace smelt::onnx {
namespace {

using Kind = ir::Type::Kind;

constexpr const char* kConstruct = "sequence_construct";

// The type of a sequence once `tensor` is in it.
ir::Type holding(const Context& c, const ir::Type& sequence, ValueId tensor) {
  const ir::Type& type = c.graph().type(tensor);
  if (is_container(type)) c.reject("a sequence can hold only tensors");
  if (sequence.shape != Shape{kNoElement} && sequence.dtype != type.dtype) {
    c.reject("a sequence of {} cannot hold a tensor of {}", name_of(sequence.dtype), name_of(type.dtype));
  }
  const Shape element = type.kind == Kind::Tensor ? type.shape : Shape{kAnyRank};
  return {type.dtype, join_element_shapes(sequence.shape, element), Kind::Sequence};
}

}  // namespace

bool is_container(const ir::Type& type) { return type.kind == Kind::Sequence || type.kind == Kind::Optional; }

ValueId sequence_input(const Context& c, int position) {
  const ValueId value = c.any_input(position);
  if (c.graph().type(value).kind != Kind::Sequence) c.reject("'{}' must be a sequence", nth(c.node().inputs, position));
  return value;
}

ValueId call_for_tensor(Context& c, ir::HostCall call, const Values& inputs, DType dtype, Shape element) {
  if (element == Shape{kNoElement}) c.reject("there is no tensor in its input");
  if (element == Shape{kAnyRank}) return c.add(std::move(call), inputs, {dtype, {}, Kind::UnrankedTensor});
  std::vector<int> defines;
  for (Expr& size : element) {
    if (size == kAnySize) size = c.new_symbol(defines);
  }
  return c.add_node(std::move(call), inputs, {{dtype, element}}, defines).front();
}

ValueId make_sequence(Context& c, const Values& tensors, DType dtype) {
  ir::Type type{dtype, {kNoElement}, Kind::Sequence};
  for (const ValueId tensor : tensors) type = holding(c, type, tensor);
  return c.add(ir::HostCall{kConstruct}, tensors, type);
}

std::optional<Values> known_tensors(const Context& c, ValueId sequence) {
  const ir::Node* maker = c.scope().region->facts.producer(sequence);
  const auto* call = maker != nullptr ? maker->as<ir::HostCall>() : nullptr;
  return call != nullptr && call->function == kConstruct ? std::optional(maker->inputs) : std::nullopt;
}

ValueId insert_tensor(Context& c, ValueId sequence, ValueId tensor, const std::optional<Expr>& position) {
  const ir::Type type = holding(c, c.graph().type(sequence), tensor);
  return c.add(ir::HostCall{"sequence_insert", {}, position ? Shape{*position} : Shape{}}, {sequence, tensor}, type);
}

}  // namespace smelt::onnx
