#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Takes each reduction out of a Map that has too few rows to occupy `workers`, and computes it in two stages, the
/// first over parts of each row.
void split_reductions(ir::Graph& graph, std::int64_t workers);

/// Sums a convolution's images in bands of rows first. A thread then reads what it has written, where a share of the
/// channels would fetch most of that from the caches of other cores.
void split_pools_into_bands(ir::Graph& graph);

}  // namespace smelt::passes
