#pragma once

#include <deque>
#include <vector>

#include "backends/cuda/device/launch.hpp"
#include "backends/cuda/program.hpp"
#include "schedule/memory_plan.hpp"

namespace smelt::backends::cuda {

/// A launch, and what it leads to.
struct Job {
  Launch launch;
  const Step* step = nullptr;
  std::vector<std::size_t> after{};  ///< Earlier jobs of the same list.
  /// One list for each of the step's regions. A loop's ends with its `advance`.
  std::vector<std::vector<Job>> regions{};
};

/// The positions of those that no other waits for.
std::vector<std::size_t> last_jobs(const std::vector<Job>& jobs);

/// A program's memory at one shape, its regions' included.
class Placement {
 public:
  /// `memory` is the program's own plan, and `arena` holds the program's `arena_bytes`.
  Placement(const CudaProgram& program, schedule::MemoryPlan memory, ir::Bindings symbols, const Residents& residents,
            void* fault, void* tickets, void* arena);
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;

  /// The program's own. The caller fills in its inputs and outputs before it asks for jobs.
  Places& places() { return frames_.front(); }
  const schedule::MemoryPlan& memory() const { return memory_; }
  /// Fills them in from a run's tensors. Returns whether any has moved.
  bool bind(const Arguments& arguments);
  /// The same as below, by the kernels that cost least at its shape.
  std::vector<Job> jobs() {
    return jobs([&](const Step& step) { return &step.choose(symbols_); });
  }
  /// A job for each step that has work, by the kernel that `choose` gives for it, if it gives one. They refer to this
  /// placement.
  std::vector<Job> jobs(const std::function<const Kernel*(const Step&)>& choose);

 private:
  std::vector<Job> jobs_of(const CudaProgram& program, const schedule::MemoryPlan& memory, const Places& places,
                           std::byte* free_arena, const std::function<const Kernel*(const Step&)>& choose);

  const CudaProgram& program_;
  schedule::MemoryPlan memory_;
  ir::Bindings symbols_;
  std::byte* arena_;
  std::deque<Places> frames_;
  std::vector<std::size_t> boundary_buffers_;
};

}  // namespace smelt::backends::cuda
