#include "onnx/usage.hpp"

#include "onnx/scope.hpp"

namespace smelt::onnx {
namespace {

// ONNX leaves names that start with two underscores to tools, and its first opsets had a hint for reusing memory.
bool is_annotation(std::string_view name) { return name.starts_with("__") || name == "consumed_inputs"; }

}  // namespace

Usage::Usage(const Context& c) : c_(c), outer_(std::exchange(c.scope().region->state.usage, this)) {}

Usage::~Usage() { c_.scope().region->state.usage = outer_; }

void Usage::expect_all_read() const {
  const NodeProto& node = c_.node();
  std::set<std::string_view> seen;
  for (const AttributeProto& attribute : node.attributes) {
    if (is_annotation(attribute.name) || c_.scope().resolve(attribute) == nullptr) continue;
    if (!seen.insert(attribute.name).second) c_.reject("its attribute '{}' is given twice", attribute.name);
    if (!attributes_.contains(attribute.name)) {
      c_.unsupported("Smelt does not read its attribute '{}', which may change the result: export the model without it",
                     attribute.name);
    }
  }
  for (int position = 0; position < c_.input_count(); ++position) {
    const std::string& name = nth(node.inputs, position);
    if (!inputs_.contains({position, name}) && c_.has_input(position)) {
      c_.unsupported("Smelt does not read its input {}, '{}', which may change the result: export the model without it",
                     position, name);
    }
  }
}

void dismiss(const Context& c, std::initializer_list<std::string_view> attributes) {
  for (const std::string_view name : attributes) c.attribute(name);
}

void dismiss_inputs(const Context& c, std::initializer_list<int> positions) {
  for (const int position : positions) {
    if (c.has_input(position)) c.any_input(position);
  }
}

}  // namespace smelt::onnx
