#pragma once

#include "ir/graph.hpp"

namespace smelt::compiler {

/// Settles where an engine keeps its model's weights.
///
/// The weights are copied out of the model's files, so that those can be let go. Huge ones stay mapped instead. As the
/// CPU packs a copy of them, those that the build made then go to disk too.
/// `untied`, if there is one, comes to share all the weights that are equal.
void settle_weights(ir::Model& model, std::optional<ir::Model>& untied, Device device);

}  // namespace smelt::compiler
