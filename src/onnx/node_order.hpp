#pragma once

#include <vector>

#include "onnx/proto.hpp"

namespace smelt::onnx {

struct Scope;

/// ONNX asks for producers before users, but graph editors often leave them in any order. A sound order is kept.
/// Throws at a cycle, unless what closes it can mean a value that `scope` has already.
std::vector<const NodeProto*> in_dependency_order(const GraphProto& graph, const Scope& scope);

}  // namespace smelt::onnx
