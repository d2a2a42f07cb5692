#pragma once

#include <cstdint>
#include <vector>

#include "backends/backend.hpp"

namespace smelt::runtime {

/// Who runs a node.
enum class Runner : std::uint8_t {
  Backend,
  Runtime,
  Steering,  ///< The runtime too: a few scalars that decide control flow and need nothing from the device.
};

/// The runtime runs `own` one by one, then the back end runs `segment`. Both hold positions in `Graph::nodes`.
struct Stage {
  std::vector<std::size_t> own;
  std::vector<std::size_t> segment;
};

/// Whether a segment may hold the node.
bool suits_backend(const ir::Graph& graph, const ir::Node& node, const backends::Backend& backend);

/// `on_host` tells, by value, what is known without asking the device. A loop body's first output steers the loop.
std::vector<Runner> choose_runners(const ir::Graph& graph, const backends::Backend& backend, std::vector<bool> on_host,
                                   bool is_loop_body);

/// Orders the nodes into as few stages as their values and symbols allow.
std::vector<Stage> assign_stages(const ir::Graph& graph, const std::vector<Runner>& runners);

}  // namespace smelt::runtime
