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

/// What makes the kernels of one kind. It has either `tactics` or `launches`.
struct Generator {
  bool (*accepts)(const Compilation&, const ir::Graph&, const ir::Node&) = nullptr;
  /// The layout that it needs of an input or of the result, as `schedule::LayoutRule` gives it.
  std::optional<schedule::Demand> (*demand)(const ir::Graph&, const ir::Node&, int slot) = nullptr;
  /// Dense scratch tensors, which become the node's last outputs.
  std::vector<ir::Type> (*workspace)(const ir::Graph&, const ir::Node&) = nullptr;
  /// The ways to run the node in one launch at a shape, from the likeliest to be fastest.
  std::vector<Tactic> (*tactics)(const Lowering&, const ir::Bindings&) = nullptr;
  /// Where there is no choice: its launches, in order.
  std::vector<Kernel> (*launches)(const Lowering&) = nullptr;
};

inline schedule::Demand any_layout_preferring(schedule::AxisOrder order, std::int64_t pitch = 1) {
  return {std::move(order), pitch, [](const schedule::Layout&, const ir::Shape&) { return true; }};
}

/// The first in the table of generators that accepts the node.
const Generator& generator_for(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node);

}  // namespace smelt::backends::cuda
