#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace smelt::ir {

/// Tensors that lie side by side along a value's last axis, each as it was when it had a value of its own.
struct JoinedTensors {
  std::vector<ValueInfo> parts;
};

}  // namespace smelt::ir
