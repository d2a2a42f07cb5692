#pragma once

#include <functional>
#include <list>
#include <map>
#include <utility>

#include "backends/cuda/device/plan.hpp"

namespace smelt::backends::cuda {

/// A session's plans. A program's first shape gets one of its own, as does any that keeps coming back. The others share
/// a few that have headroom, so that a new length costs no more than patching the kernels that it bears on.
class PlanStore {
 public:
  /// It may call `clear`.
  using Placer = std::function<std::unique_ptr<Placement>(bool headroom)>;

  /// Null if it needs a new one.
  Plan* find(const CudaProgram& program, const ir::Bindings& symbols);
  /// For the shape that `find` was last asked about.
  Plan& add(const ir::Bindings& symbols, Queue& queue, const Placer& place);
  void clear();

 private:
  using Key = std::pair<const CudaProgram*, Dims>;

  struct Own {
    Plan plan;
    std::uint64_t last_use = 0;
  };

  bool deserves_own_plan() const;

  Key key_;  // kept between runs, so that a steady run allocates nothing
  std::map<Key, Own> own_;
  std::map<const CudaProgram*, std::list<Plan>> shared_;  // the last used first
  std::map<Key, int> returns_;                            // how often a shared plan was patched for each shape
  std::uint64_t clock_ = 0;
};

}  // namespace smelt::backends::cuda
