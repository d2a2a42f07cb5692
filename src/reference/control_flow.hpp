#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.hpp"

/// The meaning of symbols, Require, If and Loop, for whatever runs a graph. Tensors may be on any device unless a
/// comment says otherwise.
namespace smelt::reference {

/// The node's origins, or its primitive's name if it has none, for messages.
std::string describe(const ir::Node& node);

/// Binds `graph.defines` from the shapes of the graph's inputs. Call it on each entry. `symbols` grows as needed.
void bind_inputs(const ir::Graph& graph, std::span<const Value> inputs, ir::Bindings& symbols);
/// Binds `node.defines` from the shapes of the node's outputs.
void bind_outputs(const ir::Graph& graph, const ir::Node& node, std::span<const Value> outputs, ir::Bindings& symbols);
/// Runs a ReadScalars node on its input, which is on the host.
void read_scalars(const ir::Node& node, const Tensor& scalars, ir::Bindings& symbols);
/// Runs a Require node.
void require(const ir::Node& node, const ir::Bindings& symbols);

/// What If and Loop need from whatever runs them. The defaults serve tensors on the host.
class RegionRunner {
 public:
  virtual ~RegionRunner() = default;
  /// Runs a branch or a loop body, `bind_inputs` included. A later call must not overwrite the outputs.
  /// A loop's iteration number and condition always arrive on the host.
  virtual std::vector<Value> run(const ir::Graph& region, std::span<const Value> inputs, ir::Bindings& symbols) = 0;
  /// Asked only for conditions and trip limits. A condition that a body hands on unchanged is already on the host.
  virtual Tensor to_host(const Tensor& tensor) { return tensor; }
  /// Joins `slices`, which are alike and may be none, into a tensor of `shape`.
  virtual Tensor stack(std::span<const Tensor> slices, DType dtype, const Dims& shape);
};

/// Runs an If or a Loop node, and binds the symbols that it defines.
std::vector<Value> run_control_flow(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
                                    ir::Bindings& symbols, RegionRunner& runner);

}  // namespace smelt::reference
