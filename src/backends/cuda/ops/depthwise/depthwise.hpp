#pragma once

#include "ir/graph.hpp"

namespace smelt::backends::cuda {

bool suits_depthwise(const ir::Graph& graph, const ir::Node& anchor);

}  // namespace smelt::backends::cuda
