#pragma once

#include <span>
#include <vector>

#include "schedule/layout.hpp"

// The bytes that kernels touch, and proofs about them that hold at every shape.
namespace smelt::schedule {

/// Runs of bytes in one buffer: one at `start + dot(index, strides)` for each index within `counts`.
struct Access {
  int buffer = -1;
  bool writes = false;
  ir::Expr start;
  ir::Expr run;
  ir::Shape counts;
  ir::Shape strides;

  bool operator==(const Access&) const = default;
};

/// Exactly the elements of a value.
Access access_to(const Schedule& schedule, ir::ValueId value, bool writes);
/// Exactly the elements of a node's inputs and outputs.
std::vector<Access> accesses_of(const Schedule& schedule, const ir::Node& node);

/// False means that no proof was found.
bool are_disjoint(const Access& a, const Access& b);
/// Whether a write that covers the node's result, and the rest of each 16 bytes that it touches, spoils only padding.
bool spoils_nothing(const Schedule& schedule, const ir::Node& node, const Access& write);

/// A longer program runs in sequence: the search for what may overlap is quadratic, and would gain it little.
inline constexpr std::size_t kMostOverlappingLaunches = 1024;

/// For each node, the earlier ones that it must wait for because it may write bytes of a buffer that they touch.
using Clashes = std::vector<std::vector<int>>;
/// `stated` holds all that each node's kernels may touch. Throws if one may write over what is not its own.
Clashes find_clashes(const Schedule& schedule, std::span<const std::vector<Access>> stated);

}  // namespace smelt::schedule
