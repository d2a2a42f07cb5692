#pragma once

#include <cstddef>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Whether the input at `slot` is one that an If's or a Loop's regions only read. A back end that runs regions itself
/// takes those in any layout and storage type.
inline bool is_capture(const ir::Node& node, std::size_t slot) {
  if (const auto* loop = node.as<ir::Loop>()) return slot >= 2 + static_cast<std::size_t>(loop->carried_count);
  return node.as<ir::If>() != nullptr && slot >= 1;
}

}  // namespace smelt::passes
