#pragma once

#include "ir/graph.hpp"

namespace smelt::adapt {

/// Frees the batch dimension that an export fixed, so that each sample of any batch gets the result that the model gave
/// it. The batch is the first dimension of the first input that has one, and of the other inputs that start with that
/// size. Returns false if it is free already. Throws an error that names the node that stands in the way.
bool rebatch(ir::Model& model);

}  // namespace smelt::adapt
