// Optionals. One that certainly holds a value is that value, and an optional sequence has the type of a sequence.
#include "onnx/ops/containers.hpp"
#include "onnx/regions.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

using Kind = ir::Type::Kind;

ValueId optional(Context& c) {
  const AttributeProto* declared = c.attribute("type");
  if (c.has_input(0)) return c.any_input(0);
  if (declared == nullptr || !declared->type) c.reject("it needs an input or the attribute 'type'");
  const Kind kind = declared->type->is_sequence ? Kind::Sequence : Kind::Optional;
  return c.add(ir::HostCall{"optional_empty"}, {}, {declared->type->dtype, {kNoElement}, kind});
}

ValueId has_element(Context& c) {
  if (!c.has_input(0)) return c.scalar(0, DType::Bool);
  const ValueId x = c.any_input(0);
  const ir::Type type = c.graph().type(x);
  if (!is_container(type)) return c.scalar(1, DType::Bool);
  if (type.kind == Kind::Optional && type.shape == Shape{kNoElement}) return c.scalar(0, DType::Bool);
  return c.add(ir::HostCall{"optional_has_element"}, {x}, {DType::Bool});
}

ValueId get_element(Context& c) {
  const ValueId x = c.any_input(0);
  const ir::Type type = c.graph().type(x);
  const ir::HostCall call{"optional_get_element"};
  if (type.kind == Kind::Optional) return call_for_tensor(c, call, {x}, type.dtype, type.shape);
  return type.kind == Kind::Sequence ? c.add(call, {x}, type) : x;
}

}  // namespace

void add_optional_ops(Registry& ops) {
  ops.add("Optional", optional);
  ops.add("OptionalGetElement", get_element);
  ops.add("OptionalHasElement", has_element);
}

}  // namespace smelt::onnx
