#pragma once

#include "compiler/quantize/quantize.hpp"

namespace smelt::compiler {

/// Optimises a model, quantises it as `options` ask, and leaves in them the precision to build in. Samples run on the
/// CPU, which rounds as `device` would, so no GPU is needed.
quantize::Outcome optimize_and_quantize(Device device, ir::Model& model, BuildOptions& options);

}  // namespace smelt::compiler
