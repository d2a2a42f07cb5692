#pragma once

#include <functional>
#include <optional>
#include <string>

#include "onnx/context.hpp"

// A lowering needs the ranks of its inputs and the lengths of its lists. Where a model leaves one open, what depends on
// it is compiled for each value that suits it, and the run chooses.
namespace smelt::onnx {

/// The name of a tensor of unknown rank that `node`, or a graph inside it, computes with.
std::optional<std::string> unranked_operand(const Scope& scope, const NodeProto& node);

/// The outputs of `rest`, whose first node reads the tensor `name`.
Values lower_for_each_rank(Scope& scope, const std::string& name, const GraphProto& rest);

/// The node's outputs. `list` is one of its inputs, and its length is that of its last axis.
Values lower_for_each_length(Context& c, ValueId list, const std::function<Values(Context&)>& lower);

}  // namespace smelt::onnx
