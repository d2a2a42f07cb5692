#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// One way to run a node.
struct Tactic {
  std::string name;  ///< Engines and timing caches store it.
  std::function<Kernel()> kernel;
  std::function<double(const ir::Bindings&)> cycles{};  ///< Unset where there is no model of them.
  std::function<std::string()> features{};  ///< The numbers that the model goes by, for timings to fit it to.
};

/// A kernel that takes the place of a node's others at some shapes, such as those of one token.
struct Shortcut {
  /// An input that it computes as it loads it, so that the Map which would store it need not run.
  struct LoadHook {
    int slot = 0;
    ir::Expr applies;  ///< 1 at the shapes at which it does, else 0.
  };

  Kernel kernel;
  ir::Expr applies;  ///< Likewise.
  std::vector<LoadHook> hooks{};
};

/// The Map that makes a node's input at a slot, if it may become a load hook; else null.
using HookableMaps = std::function<const ir::Node*(int slot)>;

/// What makes the kernels of one kind. It has `tactics` or `launches`, unless a shortcut always applies.
struct Generator {
  bool (*accepts)(const Compilation&, const ir::Graph&, const ir::Node&) = nullptr;
  /// The layout that it needs of an input or of the result, as `schedule::LayoutRule` gives it.
  std::optional<schedule::Demand> (*demand)(const ir::Graph&, const ir::Node&, int slot) = nullptr;
  /// Dense scratch tensors, which become the node's last outputs.
  std::vector<ir::Type> (*workspace)(const Compilation&, const ir::Graph&, const ir::Node&) = nullptr;
  /// The ways to run the node in one launch at a shape, from the likeliest to be fastest.
  std::vector<Tactic> (*tactics)(const Lowering&, const ir::Bindings&) = nullptr;
  /// Where there is no choice: its launches, in order.
  std::vector<Kernel> (*launches)(const Lowering&) = nullptr;
  /// At most one of them applies at any shape.
  std::vector<Shortcut> (*shortcuts)(const Lowering&, const HookableMaps&) = nullptr;
};

inline schedule::Demand any_layout_preferring(schedule::AxisOrder order, std::int64_t pitch = 1) {
  return {std::move(order), pitch, [](const schedule::Layout&, const ir::Shape&) { return true; }};
}

/// The first in the table of generators that accepts the node.
const Generator& generator_for(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node);

}  // namespace smelt::backends::cuda
