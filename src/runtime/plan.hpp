#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "backends/backend.hpp"
#include "runtime/plugins/library.hpp"

namespace smelt::runtime {

/// A position in a plan's frame. Only values that pass between steps have one, and the graph's inputs come first.
using Slot = std::size_t;

struct Plan;

struct Step {
  enum class Kind : std::uint8_t { Segment, Require, Host, Steering, If, Loop, Plugin };

  Kind kind = Kind::Segment;
  const ir::Node* node = nullptr;                    ///< Null for a segment.
  std::shared_ptr<const backends::Program> program;  ///< A segment's.
  const SmeltOperator* plugin = nullptr;
  bool takes_device_tensors = false;  ///< For a host call or a plugin. Else its inputs are brought to the host.
  bool reads_strings = false;
  std::vector<Plan> regions;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Slot> released;  ///< What no later step needs.
};

/// How to run one graph. It points into that graph.
struct Plan {
  struct SlotInfo {
    ir::ValueId value = 0;
    int output = -1;  ///< Its first position among the graph's outputs.
  };

  const ir::Graph* graph = nullptr;
  std::vector<SlotInfo> slots;
  std::vector<std::pair<Slot, const Tensor*>> constants;
  std::vector<Step> steps;
  std::vector<Slot> outputs;
};

/// Splits `graph` into segments, which it hands to `backend`, and the steps between them.
Plan make_plan(const ir::Graph& graph, backends::Backend& backend, const Plugins& plugins);

}  // namespace smelt::runtime
