#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/device/launch_graph.hpp"
#include "backends/cuda/program.hpp"

namespace smelt::backends::cuda {

/// The source of the kernel that compares two results.
std::string comparer_source();

/// A program's memory at one shape, with made-up inputs, in which to try kernels. Its context must be current.
class TestBench {
 public:
  TestBench(const CudaProgram& program, const Target& target, ir::Bindings symbols, const Residents& residents,
            const std::string& comparer);

  /// Poisons all but the inputs. The steps must then be run in order, so that each meets the data that it expects.
  /// Steps with regions are left out.
  void restart();
  void run(const Step& step, const Kernel& kernel);
  /// Runs `trusted` as the step, and gives each candidate's milliseconds, or nothing if its result is another.
  std::vector<std::optional<double>> try_out(const Step& step, const Kernel& trusted,
                                             std::span<const Kernel* const> candidates);
  /// The milliseconds of the whole program, with one kernel for each step.
  double time_all(std::span<const Kernel* const> kernels);

 private:
  Places& places() { return placement_.value().places(); }
  void make_input(std::size_t buffer);
  void copy(void* to, const void* from, std::size_t bytes) const;
  bool agrees(std::size_t buffer);

  const CudaProgram& program_;
  bool overlapping_;
  ir::Bindings symbols_;
  schedule::MemoryPlan memory_;
  Owned<CUstream> stream_ = make_stream();
  Owned<CUmodule> comparer_;
  std::vector<std::shared_ptr<void>> allocations_;
  void* arena_ = nullptr;
  void* before_ = nullptr;
  void* expected_ = nullptr;
  void* verdict_ = nullptr;
  std::optional<Placement> placement_;
};

}  // namespace smelt::backends::cuda
