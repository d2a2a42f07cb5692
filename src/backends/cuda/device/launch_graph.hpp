#pragma once

#include <map>
#include <vector>

#include "backends/cuda/device/jobs.hpp"
#include "backends/cuda/device/queue.hpp"

namespace smelt::backends::cuda {

/// Jobs as a CUDA graph. When a shape changes or a caller's memory moves, those that it bears on are patched. But
/// those that a decoder has in each layer read their new arguments from one table on the device.
class LaunchGraph {
 public:
  /// With `overlapping`, a kernel starts while those that it depends on are running, and waits for them by itself.
  LaunchGraph(std::vector<Job> jobs, bool overlapping);

  /// Must come before anything is patched.
  void allocate_table(Queue& queue);
  /// Takes the new addresses of the caller's tensors.
  void update(const ir::Bindings& symbols);
  const std::vector<Job>& jobs() const { return jobs_; }
  /// Gives one of them the sizes and addresses of another shape, at which it must have work.
  void resize(std::size_t job, const LaunchSizes& sizes, const ir::Bindings& symbols);
  void enqueue(CUstream stream);
  /// The milliseconds of each of `rounds` runs in a row.
  std::vector<double> time(int rounds, CUstream stream);

  /// Adds the jobs to a caller's graph instead, after its nodes `before`. Returns the node that ends each job.
  static std::vector<CUgraphNode> add_to(CUgraph graph, std::span<const CUgraphNode> before, std::vector<Job>& jobs,
                                         bool overlapping);

 private:
  std::vector<CUgraphNode> add(CUgraph graph, std::vector<Job>& jobs, std::span<const CUgraphNode> first = {});
  CUgraphNode add_regions(CUgraph graph, Job& job, CUgraphNode decider, CUgraphConditionalHandle condition);
  void patch(Launch& launch, CUgraphNode node);

  std::vector<Job> jobs_;
  bool overlapping_;
  std::vector<std::pair<Launch*, CUgraphNode>> movable_;
  std::vector<CUgraphNode> ends_;  ///< By job.
  std::vector<CUtensorMap> table_;
  std::map<const Launch*, std::size_t> places_in_table_;
  std::shared_ptr<void> table_on_device_;
  bool is_table_stale_ = false;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
};

/// The milliseconds that one pass through `launches` takes in a stream of such passes.
double time_launches(const std::vector<Launch>& launches, bool overlapping, CUstream stream);

}  // namespace smelt::backends::cuda
