#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// Takes the rows of the products around an attention in the order of the tensors beyond them. PyTorch's
/// MultiheadAttention turns the batch inside, which the attention can undo by its strides, and a norm or a residual
/// only by a copy.
void order_rows(ir::Graph& graph);

}  // namespace smelt::passes
