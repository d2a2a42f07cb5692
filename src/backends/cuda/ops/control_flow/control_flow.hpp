#pragma once

#include <vector>

#include "backends/cuda/codegen/lowering.hpp"

// If and Loop as conditional nodes of a CUDA graph. Each region is a program of its own.
namespace smelt::backends::cuda {

/// Among a compilation's faults if it has a loop that may run for long. The host ends the loop by reporting it.
inline constexpr std::string_view kCancelledLoop = "a loop was cancelled";

/// Whether all sizes in the node's regions are known before it starts, and nothing in them needs the host.
bool can_steer_on_device(const ir::Graph& graph, const ir::Node& node);

struct LoweredRegion {
  ir::Graph segment;
  std::vector<Address> inputs;
  std::vector<Address> outputs;
};

struct LoweredControl {
  Kernel start;                   ///< Makes the first decision.
  std::optional<Kernel> advance;  ///< Ends each iteration of a Loop.
  Address decision;               ///< Its first byte says whether the first region runs next.
  std::vector<LoweredRegion> regions;
};

LoweredControl lower_control_flow(const Lowering& lowering);

}  // namespace smelt::backends::cuda
