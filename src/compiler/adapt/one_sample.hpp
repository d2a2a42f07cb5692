#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace smelt::adapt {

/// The graph for batch 1 that `graph`, whose batched inputs start with `batch` samples, applies to each of them. Throws
/// unless its index expressions prove that every sample is treated alike and alone. `spare_symbol` is used by no node.
ir::Graph one_sample(const ir::Graph& graph, const std::vector<bool>& batched_inputs, std::int64_t batch,
                     int spare_symbol);

}  // namespace smelt::adapt
