#pragma once

#include "ir/graph.hpp"

namespace smelt::ir {

/// Throws `ErrorKind::Internal`, naming the node and the rule, unless every id is in range, every value and symbol is
/// defined once and before its use, and every node has the arity, types and ranks that its primitive asks for. It
/// trusts nothing, so it suits a model read from a file. Symbolic sizes and the range of indices are not proved.
void verify(const Model& model);

/// Likewise for a segment, whose symbols may also be bound from outside.
void verify(const Graph& graph);

}  // namespace smelt::ir
