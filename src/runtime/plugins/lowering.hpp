#pragma once

#include "onnx/registry.hpp"
#include "runtime/plugins/library.hpp"

namespace smelt::runtime {

/// Smelt's own operators and those of `plugins`.
onnx::Registry operators_with(const Plugins& plugins);

}  // namespace smelt::runtime
