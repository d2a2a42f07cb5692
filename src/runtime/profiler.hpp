#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "runtime/plan.hpp"
#include "smelt/profile.hpp"

namespace smelt::runtime {

class Watcher;

/// Collects the times of one run. A kernel that runs many times, in a loop, gets their sum.
class Profiler {
 public:
  /// With a watcher, the run is for its sake, and the times mean nothing.
  explicit Profiler(Watcher* watcher = nullptr) : watcher_(watcher) {}

  Watcher* watcher() const { return watcher_; }
  void add_program(const backends::Program& program, std::vector<KernelTime> times, const ir::Bindings& symbols);
  void add_host_step(const Step& step, double milliseconds);
  void enter(const Plan& region) { ++entries_[&region]; }
  /// The kernels of `plan` that ran, and all its regions.
  Profile take(const Plan& plan);

 private:
  void collect(const Plan& plan, std::optional<std::size_t> region, Profile& profile);
  void collect(const backends::Program& program, std::optional<std::size_t> region, Profile& profile);

  Watcher* watcher_;
  /// For each program or host step, by the position of the kernel's node in its schedule.
  std::unordered_map<const void*, std::map<std::size_t, KernelProfile>> kernels_;
  std::unordered_map<const void*, std::int64_t> entries_;  ///< For each plan or program.
};

/// Every kernel of `plan` as if it ran once, in no time.
Profile outline_of(const Plan& plan, const ir::Bindings& symbols);

}  // namespace smelt::runtime
