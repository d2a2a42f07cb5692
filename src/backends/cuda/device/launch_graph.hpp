#pragma once

#include <vector>

#include "backends/cuda/dependencies.hpp"
#include "backends/cuda/device/launch.hpp"

namespace smelt::backends::cuda {

/// Launches as a CUDA graph. Those that touch a caller's memory are patched when it moves.
class LaunchGraph {
 public:
  /// With `overlapping`, a kernel starts while those that it depends on are running, and waits for them by itself.
  LaunchGraph(std::vector<Launch> launches, const Dependencies& dependencies, bool overlapping);

  void update(std::size_t launch, const ir::Bindings& symbols, const Places& places);
  void enqueue(CUstream stream) const;
  /// The milliseconds of each of `rounds` runs in a row.
  std::vector<double> time(int rounds, CUstream stream) const;

 private:
  std::vector<Launch> launches_;
  std::vector<CUgraphNode> nodes_;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
};

/// The milliseconds that one pass through `launches` takes in a stream of such passes.
double time_launches(const std::vector<Launch>& launches, bool overlapping, CUstream stream);

}  // namespace smelt::backends::cuda
