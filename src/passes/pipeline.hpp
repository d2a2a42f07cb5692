#pragma once

#include "ir/graph.hpp"
#include "passes/canonical/fold_channel_affine.hpp"

namespace smelt::passes {

/// The passes that suit every target. Engine files store their result.
void optimize(ir::Model& model, Folding folding = Folding::Faithful);

}  // namespace smelt::passes
