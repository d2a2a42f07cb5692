#pragma once

#include <cstddef>
#include <vector>

#include "schedule/layout.hpp"

namespace smelt::schedule {

struct MemoryPlan {
  std::vector<std::size_t> offsets;  ///< By buffer, in bytes; meaningful for arena buffers. Multiples of 256.
  std::vector<std::size_t> sizes;    ///< By buffer, in bytes.
  std::size_t arena_bytes = 0;
  std::size_t peak_live_bytes = 0;  ///< The most that is alive at once: the floor for `arena_bytes`.
  std::size_t workspace_bytes = 0;  ///< The most scratch space that one kernel has.
};

/// Places the arena buffers so that two share bytes only if no kernel lies in the lifetimes of both.
/// With `headroom`, each buffer of a free size gets a quarter more, so that the plan also serves somewhat larger
/// shapes.
MemoryPlan plan_memory(const Schedule& schedule, const ir::Bindings& symbols, bool headroom = false);

/// Whether an output is room for a product's partial sums. Its other further outputs have more axes.
inline bool is_workspace_of_product(const ir::Graph& graph, const ir::Node& node, ir::ValueId output) {
  return node.anchor() != nullptr && output != node.outputs.front() && graph.type(output).rank() == 1;
}

}  // namespace smelt::schedule
