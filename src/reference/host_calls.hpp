#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace smelt::reference {

struct HostArguments {
  const ir::Graph& graph;
  const ir::Node& node;
  const ir::HostCall& call;
  std::span<const Value> inputs;  ///< On the host.
  Dims sizes;                     ///< The values of `call.sizes`.
};

/// Returns one value for each output of the node.
using HostFunction = std::vector<Value> (*)(const HostArguments&);

/// Null if there is no function of that name.
HostFunction find_host_function(std::string_view name);

}  // namespace smelt::reference
