#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace smelt::adapt {

/// The graph that runs `graph` on each of `batch` samples at once. In the batched inputs, and in the outputs that they
/// feed, `batch` replaces a first dimension of 1 and goes before any other. Throws if the samples could need different
/// sizes or control flow.
ir::Graph stack_samples(const ir::Graph& graph, const std::vector<bool>& batched_inputs, const ir::Expr& batch);

/// Whether the node draws the key of random numbers that have no seed.
bool draws_key(const ir::Node& node);

}  // namespace smelt::adapt
