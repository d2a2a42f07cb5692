#pragma once

#include <cstdint>
#include <span>

#include "ir/graph.hpp"

// A remainder is kept as `a - a / b * b`, and divisions are simplified term by term. So the numbers met on the way to
// an index can be far larger than the index, and each index that it is composed with multiplies them again.
namespace smelt::ir {

/// A bound on the absolute values met in computing `a` term by term, at any coordinates. It may hold no reference.
double magnitude(const Expr& a, std::span<const std::int64_t> symbols);

/// Whether `a` holds a division, a minimum or a maximum that differs from element to element.
bool is_irregular(const Expr& a);

/// Whether the indices of `inner` stay short, and within 64 bits for any tensors that fit in memory, when its first
/// coordinates are replaced by `at`. Those are in terms of the coordinates of `outer`.
bool can_compose(const Graph& graph, const Node& inner, const Index& at, const Node& outer);

}  // namespace smelt::ir
