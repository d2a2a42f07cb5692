#pragma once

#include <map>
#include <string>

#include "ir/graph.hpp"

namespace smelt::adapt {

/// Gives the named inputs and outputs other element types, with a cast at the model's edge.
void set_port_types(ir::Model& model, const std::map<std::string, DType>& types);

}  // namespace smelt::adapt
