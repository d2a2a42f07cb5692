#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Values that a pass has replaced, for it to apply to each later node as it walks on.
class Aliases {
 public:
  /// `by` must not be replaced itself.
  void replace(ir::ValueId value, ir::ValueId by) { targets_[value] = by; }

  void apply(std::vector<ir::ValueId>& values) const {
    for (ir::ValueId& value : values) {
      if (const auto found = targets_.find(value); found != targets_.end()) value = found->second;
    }
  }

 private:
  std::unordered_map<ir::ValueId, ir::ValueId> targets_;
};

}  // namespace smelt::passes
