#pragma once

#include "ir/graph.hpp"

namespace smelt::passes {

/// The passes that suit every target. Engine files store their result.
void optimize(ir::Model& model);

}  // namespace smelt::passes
