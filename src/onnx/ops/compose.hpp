#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/context.hpp"

// For operators that are defined by other operators.
namespace smelt::onnx {

using Attributes = std::vector<AttributeProto>;

/// The first output of the default domain's operator `op`, as of opset 23, on these inputs.
ValueId lower_as(Context& c, const std::string& op, const std::vector<std::optional<ValueId>>& inputs,
                 const Attributes& attributes = {});

/// The node's inputs, for `lower_as`.
std::vector<std::optional<ValueId>> optional_inputs(const Context& c);

inline AttributeProto with_int(std::string name, std::int64_t value) {
  return {.name = std::move(name), .ints = {value}};
}
inline AttributeProto with_float(std::string name, double value) {
  return {.name = std::move(name), .floats = {value}};
}

/// Refuses a node that has one of these inputs, or sets one of these attributes, which `feature` is made of.
void refuse_feature(const Context& c, std::string_view feature, std::initializer_list<int> inputs,
                    std::initializer_list<std::string_view> flags = {});

/// `size / parts`, which must leave no remainder.
Expr divided_evenly(Context& c, const Expr& size, const Expr& parts, std::string_view what);

/// `x + bias` with broadcasting, or `x` if there is no bias.
ValueId add_optional(Context& c, ValueId x, std::optional<ValueId> bias);

/// A loaded index as a position in [0, extent). The run fails with `message` if it is outside.
Expr checked_position(BodyBuilder& b, Scalar index, const Expr& extent, const std::string& message);

}  // namespace smelt::onnx
