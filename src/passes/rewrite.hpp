#pragma once

#include <functional>
#include <optional>

#include "ir/builder.hpp"

namespace smelt::passes {

/// Offers each node, in order, to `rule`, which may build nodes ahead of it and return the last one's result, of the
/// same type, to take the place of the node's. `original` holds the graph's nodes as they were, so that a `UseIndex`
/// made beforehand still applies. Dead code is then removed.
using RewriteRule =
    std::function<std::optional<ir::ValueId>(ir::Builder&, const std::vector<ir::Node>& original, const ir::Node&)>;
void rewrite(ir::Graph& graph, const RewriteRule& rule);

}  // namespace smelt::passes
