#pragma once

#include <algorithm>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Records that `node` now does the work of `absorbed` too.
inline void add_origins(ir::Node& node, const ir::Node& absorbed) {
  for (const std::string& origin : absorbed.origins) {
    if (std::ranges::find(node.origins, origin) == node.origins.end()) node.origins.push_back(origin);
  }
}

}  // namespace smelt::passes
