#include "onnx/context.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "onnx/scope.hpp"
#include "onnx/tensors.hpp"
#include "onnx/usage.hpp"

// The node's inputs, outputs and attributes.
namespace smelt::onnx {
namespace {

template <class T>
T single(const std::vector<T>& list, std::string_view name, std::string_view kind) {
  if (list.size() != 1) fail(ErrorKind::Model, "its attribute '{}' must be one {}", name, kind);
  return list.front();
}

// An attribute of another kind would otherwise pass for an empty list.
template <class T>
std::vector<T> list_of(const AttributeProto* given, std::vector<T> AttributeProto::* list, std::string_view name,
                       std::string_view kind) {
  if (given == nullptr) return {};
  const std::size_t count = given->ints.size() + given->floats.size() + given->strings.size();
  if (count != (given->*list).size() || given->tensor || given->graph) {
    fail(ErrorKind::Model, "its attribute '{}' must hold {}", name, kind);
  }
  return given->*list;
}

}  // namespace

std::string label_of(const NodeProto& node) {
  const bool is_named = !node.name.empty() || node.outputs.empty();
  return fmt::format("{} '{}'", node.op_type, is_named ? node.name : node.outputs.front());
}

Context::Context(Scope& scope, const NodeProto& node) : Builder(scope.region->graph), scope_(&scope), node_(&node) {
  set_origins({label_of(node)});
}

std::int64_t Context::opset() const {
  const auto version = scope_->opsets->find(node_->domain);
  return version == scope_->opsets->end() ? 1 : version->second;
}

bool Context::has_input(int position) const {
  return position < input_count() && scope_->look_up(nth(node_->inputs, position)) != Scope::kAbsent;
}

ValueId Context::any_input(int position) const {
  if (!has_input(position)) reject("its input {} is missing", position);
  if (Usage* usage = scope_->region->state.usage) usage->note_input(position, nth(node_->inputs, position));
  return scope_->look_up(nth(node_->inputs, position));
}

ValueId Context::data_input(int position) const {
  const ValueId value = any_input(position);
  const std::string& name = nth(node_->inputs, position);
  const ir::Type::Kind kind = graph().type(value).kind;
  if (kind == ir::Type::Kind::UnrankedTensor) {
    unsupported("the rank of '{}' must be known", name);
  }
  if (kind != ir::Type::Kind::Tensor) reject("'{}' must be a tensor, not a sequence or an optional", name);
  return value;
}

ValueId Context::input(int position) const {
  const ValueId value = data_input(position);
  if (dtype(value) == DType::String)
    unsupported("'{}' holds strings, which this operator does not take", nth(node_->inputs, position));
  return value;
}

std::optional<ValueId> Context::optional_input(int position) const {
  return has_input(position) ? std::optional(input(position)) : std::nullopt;
}

Values Context::inputs(int first) const {
  Values values;
  for (int position = first; position < input_count(); ++position) values.push_back(input(position));
  return values;
}

ValueId Context::float_input(int position) const {
  const ValueId value = input(position);
  if (!is_float(dtype(value)))
    reject("'{}' must hold floats, not {}", nth(node_->inputs, position), name_of(dtype(value)));
  return value;
}

ValueId Context::integer_input(int position) const {
  const ValueId value = input(position);
  if (!is_integer(dtype(value))) {
    reject("'{}' must hold integers, not {}", nth(node_->inputs, position), name_of(dtype(value)));
  }
  return value;
}

bool Context::wants_output(int position) const {
  return position < output_count() && !nth(node_->outputs, position).empty();
}

const AttributeProto* Context::attribute(std::string_view name) const {
  const auto found = std::ranges::find(node_->attributes, name, &AttributeProto::name);
  if (found == node_->attributes.end()) return nullptr;
  if (Usage* usage = scope_->region->state.usage) usage->note_attribute(found->name);
  return scope_->resolve(*found);
}

const AttributeProto* Context::attribute_or_fallback(std::string_view name, bool has_fallback) const {
  const AttributeProto* found = attribute(name);
  if (found == nullptr && !has_fallback) reject("its attribute '{}' is missing", name);
  return found;
}

std::int64_t Context::int_attribute(std::string_view name, std::optional<std::int64_t> fallback) const {
  const AttributeProto* found = attribute_or_fallback(name, fallback.has_value());
  return found == nullptr ? fallback.value_or(0) : single(found->ints, name, "integer");
}

double Context::float_attribute(std::string_view name, std::optional<double> fallback) const {
  const AttributeProto* found = attribute_or_fallback(name, fallback.has_value());
  if (found != nullptr && found->ints.size() == 1) return static_cast<double>(found->ints.front());
  return found == nullptr ? fallback.value_or(0) : single(found->floats, name, "float");
}

std::string Context::string_attribute(std::string_view name, const std::optional<std::string>& fallback) const {
  const AttributeProto* found = attribute_or_fallback(name, fallback.has_value());
  return found == nullptr ? fallback.value_or("") : single(found->strings, name, "string");
}

std::string_view Context::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string text = string_attribute(name, "");
  if (text.empty()) return *choices.begin();
  if (const auto* found = std::ranges::find(choices, text); found != choices.end()) return *found;
  reject("its attribute '{}' is '{}', but must be one of {}", name, text, fmt::join(choices, ", "));
}

DType Context::dtype_attribute(std::string_view name, std::optional<DType> fallback) const {
  const std::int64_t number = int_attribute(name, fallback ? std::optional<std::int64_t>(0) : std::nullopt);
  return number == 0 && fallback ? *fallback : supported_dtype(number);
}

Dims Context::ints_attribute(std::string_view name) const {
  return list_of(attribute(name), &AttributeProto::ints, name, "integers");
}

std::vector<double> Context::floats_attribute(std::string_view name) const {
  const AttributeProto* found = attribute(name);
  if (found != nullptr && !found->ints.empty()) return {found->ints.begin(), found->ints.end()};
  return list_of(found, &AttributeProto::floats, name, "floats");
}

std::vector<std::string> Context::strings_attribute(std::string_view name) const {
  return list_of(attribute(name), &AttributeProto::strings, name, "strings");
}

const GraphProto& Context::graph_attribute(std::string_view name) const {
  const AttributeProto* found = attribute(name);
  if (found == nullptr || found->graph == nullptr) reject("its attribute '{}' must be a graph", name);
  return *found->graph;
}

}  // namespace smelt::onnx
