#pragma once

#include <set>

#include "onnx/context.hpp"

namespace smelt::onnx {

struct ImportState;

/// Fails with one message that lists every operator of the model that has no lowering.
void check_operators(const ImportState& state);

/// Its inputs, and the outer values that the graphs inside it read.
std::set<std::string> names_read_by(const NodeProto& node);

/// Lowers a graph whose inputs `scope` already names, and returns its outputs.
Values lower_graph(Scope& scope, const GraphProto& graph);

/// Lowers the node once for each value that an input of axes can have, under a run-time choice.
Values lower_for_each_axes(Context& c, const AxesAreData& axes, const std::function<Values(Context&)>& lower);

}  // namespace smelt::onnx
