#pragma once

#include <string_view>

#include "base/fail.hpp"
#include "reference/control_flow.hpp"

namespace smelt::adapt {

inline constexpr std::string_view kMixesSamples = "works along the batch axis, so it would mix the samples";

/// `reason` continues a sentence whose subject is the node.
[[noreturn]] inline void refuse(const ir::Node& node, std::string_view reason) {
  fail(ErrorKind::Unsupported, "cannot free the batch: {} {}. Export the model again with a dynamic batch axis",
       reference::describe(node), reason);
}

}  // namespace smelt::adapt
