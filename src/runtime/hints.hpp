#pragma once

#include "backends/backend.hpp"

namespace smelt::runtime {

/// Fills in the hints of `settings` from its shapes, which the model must allow, and guesses the rest.
void choose_hints(const ir::Model& model, backends::Settings& settings);

}  // namespace smelt::runtime
