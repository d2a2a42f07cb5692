#pragma once

#include <set>
#include <vector>

#include "backends/cuda/ops/generator.hpp"

namespace smelt::backends::cuda {

/// The shortcuts of a schedule's nodes, and the shapes at which they leave other kernels idle.
class Shortcuts {
 public:
  Shortcuts(Compilation& compilation, const schedule::Schedule& schedule);

  std::vector<Shortcut>& of(int node) { return shortcuts_[static_cast<std::size_t>(node)]; }
  /// 1 at the shapes at which the node's own kernels must run, else 0.
  const ir::Expr& is_needed(int node) const { return is_needed_[static_cast<std::size_t>(node)]; }
  /// Whether a reader of the Map computes it for itself, from its inputs in memory.
  bool is_hooked(int map) const;

  /// Makes each node read what its hooks read, and shrinks the results of idle Maps to nothing. Call it once the
  /// kernels are made.
  void note_hooks_in(schedule::Schedule& schedule) const;

 private:
  struct Hooked {
    std::size_t map = 0;
    std::size_t reader = 0;

    auto operator<=>(const Hooked&) const = default;
  };

  std::vector<std::vector<Shortcut>> shortcuts_;
  std::vector<ir::Expr> is_needed_;
  std::set<Hooked> hooked_;
};

}  // namespace smelt::backends::cuda
