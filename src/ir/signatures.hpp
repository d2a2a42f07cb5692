#pragma once

#include "base/fail.hpp"
#include "ir/graph.hpp"

namespace smelt::ir {

inline void expect(bool holds, const char* rule) {
  if (!holds) throw Error(ErrorKind::Internal, rule);
}

inline bool is_valid(DType dtype) { return dtype_numbered(static_cast<std::int64_t>(dtype)).has_value(); }

/// The verifier's rules for each primitive. The node's values must exist, and its regions be valid.
void verify_signature(const Graph& graph, const Node& node);
/// The rules for the node's body, whose coordinates are those of `rank` axes and then `reduced_rank` more.
void verify_body(const Graph& graph, const Node& node, int rank, int reduced_rank);

}  // namespace smelt::ir
