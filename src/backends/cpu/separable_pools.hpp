#pragma once

#include "ir/graph.hpp"

namespace smelt::backends::cpu {

/// Pools a large window that moves by single pixels along its lines first, which neighbouring windows then share.
void separate_pools(ir::Graph& graph);

}  // namespace smelt::backends::cpu
