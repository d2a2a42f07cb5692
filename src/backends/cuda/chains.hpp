#pragma once

#include <vector>

#include "backends/cuda/shortcuts.hpp"

namespace smelt::backends::cuda {

/// Runs of consecutive nodes that one kernel computes, handing each result on in shared memory. The kernel counts as
/// that of the last node, and the others are idle.
class Chains {
 public:
  /// Nodes that have shortcuts are left to them. Products can share other layers' kernels instead, so a chain of them
  /// must save `price_of_kernel` cycles, with all its repeats.
  Chains(Compilation& compilation, const schedule::Schedule& schedule, Shortcuts& shortcuts, double price_of_kernel);

  /// 1 at the shapes at which a chain does the node's work, else 0.
  ir::Expr holds(int node) const;
  /// Null unless a chain ends at the node.
  const Kernel* kernel_at(int node) const;
  /// Makes each last node read and write what its kernel does, and shrinks the results that stay on chip to nothing.
  /// Call it once the kernels are made.
  void note_in(schedule::Schedule& schedule) const;

 private:
  struct Chain {
    int first = 0;
    int last = 0;
    Kernel kernel;
    ir::Expr applies;
    double saved_cycles = 0;
  };

  void drop_unless_worth(double price, const Compilation& compilation, const ir::Graph& graph);

  std::vector<Chain> chains_;
  std::vector<bool> is_stored_;  ///< By node, whether anything but the next node needs its result.
};

}  // namespace smelt::backends::cuda
