#include "onnx/scope.hpp"

#include "base/fail.hpp"
#include "ir/builder.hpp"
#include "onnx/tensors.hpp"

namespace smelt::onnx {

using ir::ValueId;

ir::Expr ImportState::new_symbol(ir::Interval bounds, std::string name) {
  symbol_names.push_back(std::move(name));
  return ir::Expr::symbol(static_cast<int>(symbol_names.size()) - 1, bounds);
}

ValueId Region::from_integers(DType dtype, const Dims& shape, const std::vector<ir::Expr>& integers) {
  ir::Builder builder(graph);
  if (const auto constants = ir::static_dims(integers)) {
    return builder.constant(integer_tensor(dtype, shape, *constants));
  }
  const ir::Shape extents = ir::to_shape(shape);
  return builder.map(dtype, extents, [&](ir::BodyBuilder& b, const ir::Index& at) {
    return b.cast(pick(b, integers, flatten(at, extents)), dtype);
  });
}

ValueId Region::capture(Region& owner, ValueId value) {
  if (&owner == this) return value;
  ensure(parent != nullptr, "a captured value belongs to a region around this one");
  const ValueId outer = parent->capture(owner, value);
  if (const auto known = copies.find(outer); known != copies.end()) return known->second;
  const ir::Type type = parent->graph.type(outer);
  const auto integers = parent->facts.integers(outer);
  if (const Tensor* tensor = parent->graph.constant(outer)) return copies[outer] = graph.add_constant(*tensor);
  if (integers) return copies[outer] = from_integers(type.dtype, *static_dims(type.shape), *integers);
  return copies[outer] = captures[outer] = graph.add_value(type);
}

ir::Expr Region::representative(ir::Expr size) const {
  if (parent != nullptr) size = parent->representative(size);
  for (auto next = equal_sizes.find(size); next != equal_sizes.end(); next = equal_sizes.find(size))
    size = next->second;
  return size;
}

const Scope* Scope::owner_of(const std::string& name) const {
  if (names.contains(name)) return this;
  return parent != nullptr ? parent->owner_of(name) : nullptr;
}

ValueId Scope::look_up(const std::string& name) const {
  if (name.empty()) return kAbsent;
  const Scope* owner = owner_of(name);
  if (owner == nullptr) fail(ErrorKind::Model, "'{}' is no input, initializer or output of a node", name);
  const ValueId value = owner->names.at(name);
  return value == kAbsent ? kAbsent : region->capture(*owner->region, value);
}

const AttributeProto* Scope::resolve(const AttributeProto& attribute) const {
  if (attribute.reference.empty() || arguments == nullptr) return &attribute;
  const auto argument = arguments->find(attribute.reference);
  return argument == arguments->end() ? nullptr : argument->second;
}

}  // namespace smelt::onnx
