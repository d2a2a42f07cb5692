#pragma once

#include "ir/graph.hpp"

// What engines of earlier releases stored in another way.
namespace smelt::io {

/// Smelt 0.1 wrote an 8-bit tensor's scales behind its name. Any other value is left alone.
void take_scales_out_of_name(ir::ValueInfo& value);

}  // namespace smelt::io
