#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Where only one place along an axis is ever read, as a classifier reads its first token, computes only that place,
/// in the Maps and products that lead there.
void skip_unread_rows(ir::Graph& graph);

}  // namespace smelt::passes
