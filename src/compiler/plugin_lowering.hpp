#pragma once

#include "onnx/registry.hpp"
#include "runtime/plugins/library.hpp"

namespace smelt::compiler {

/// Smelt's own operators and those of `plugins`.
onnx::Registry operators_with(const runtime::Plugins& plugins);

}  // namespace smelt::compiler
