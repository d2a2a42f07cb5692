#pragma once

#include "tools/compare/comparison.hpp"
#include "tools/text.hpp"

namespace smelt::tools {

/// Throws if the engine would pass although one of `limits` applied to no output. Says so if one passed over lists of
/// detections only.
void check_idle_limits(const Comparison& comparison, const Limits& limits, const Notify& notify);

}  // namespace smelt::tools
