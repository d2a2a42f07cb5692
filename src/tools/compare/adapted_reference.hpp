#pragma once

#include "tools/compare/reference.hpp"
#include "tools/text.hpp"

namespace smelt::tools {

/// Makes `reference` take the engine's feeds and give its outputs under the engine's names, leaving out those that only
/// one of them has. Inputs may differ in name and type. A batch that the reference fixes is fed to it piece by piece.
std::unique_ptr<Reference> adapted_to(const Engine& engine, std::unique_ptr<Reference> reference, const Notify& notify);

}  // namespace smelt::tools
