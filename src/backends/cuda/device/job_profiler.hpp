#pragma once

#include <map>
#include <vector>

#include "backends/cuda/device/jobs.hpp"

namespace smelt::backends::cuda {

/// Runs jobs one by one and times them. The host steers their regions.
class JobProfiler {
 public:
  JobProfiler(const Arguments& arguments, bool overlapping, CUstream stream)
      : arguments_(arguments), overlapping_(overlapping), stream_(stream) {}

  std::vector<KernelTime> run(std::vector<Job>& jobs);
  /// Times nothing, and calls the arguments' `after_node` for the nodes of these jobs.
  void observe(std::vector<Job>& jobs);

 private:
  void run_once(Job& job);
  void steer(const Job& job, const std::function<void(std::size_t region)>& enter) const;
  void run_regions(Job& job);
  bool decision(const Job& job) const;

  const Arguments& arguments_;
  bool overlapping_;
  CUstream stream_;
  std::map<const Job*, double> known_;  ///< A loop's kernels are timed in its first iteration alone.
};

}  // namespace smelt::backends::cuda
