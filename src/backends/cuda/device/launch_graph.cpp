#include "backends/cuda/device/launch_graph.hpp"

#include <algorithm>

namespace smelt::backends::cuda {

LaunchGraph::LaunchGraph(std::vector<Launch> launches, const Dependencies& dependencies, bool overlapping)
    : launches_(std::move(launches)), nodes_(launches_.size()) {
  if (launches_.empty()) return;
  const Driver& d = driver();
  overlapping &= d.graph_add_edges != nullptr;
  CUgraph graph = nullptr;
  check(d.graph_create(&graph, 0), "create a graph");
  graph_ = own(graph, d.graph_destroy);
  CUgraphEdgeData early_start{};
  early_start.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  early_start.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  for (std::size_t i = 0; i < launches_.size(); ++i) {
    std::vector<CUgraphNode> before;
    for (const std::size_t earlier : dependencies[i]) before.push_back(nodes_[earlier]);
    const CUDA_KERNEL_NODE_PARAMS parameters = launches_[i].parameters();
    check(d.graph_add_kernel(&nodes_[i], graph, before.data(), overlapping ? 0 : before.size(), &parameters),
          "add a kernel to a graph");
    for (CUgraphNode earlier : before) {
      if (overlapping) check(d.graph_add_edges(graph, &earlier, &nodes_[i], &early_start, 1), "order two kernels");
    }
  }
  CUgraphExec executable = nullptr;
  check(d.graph_instantiate(&executable, graph, 0), "instantiate a graph");
  executable_ = own(executable, d.graph_exec_destroy);
}

void LaunchGraph::update(std::size_t launch, const ir::Bindings& symbols, const Places& places) {
  if (!launches_[launch].update(symbols, places)) return;
  const CUDA_KERNEL_NODE_PARAMS parameters = launches_[launch].parameters();
  check(driver().graph_update_kernel(executable_.get(), nodes_[launch], &parameters), "give a kernel new addresses");
}

void LaunchGraph::enqueue(CUstream stream) const {
  if (executable_) check(driver().graph_launch(executable_.get(), stream), "launch a graph");
}

double time_launches(const std::vector<Launch>& launches, bool overlapping, CUstream stream) {
  // Repeats share out the cost of starting a graph. The first round only hides the host's part in the second.
  constexpr int kRepeats = 8;
  constexpr int kRounds = 3;
  std::vector<Launch> repeated;
  for (int i = 0; i < kRepeats; ++i) repeated.insert(repeated.end(), launches.begin(), launches.end());
  const Dependencies order = in_sequence(repeated.size());
  const LaunchGraph graph(std::move(repeated), order, overlapping);
  std::vector<Owned<CUevent>> marks;
  marks.reserve(kRounds);
  for (int round = 0; round < kRounds; ++round) marks.push_back(make_event(true));
  for (const Owned<CUevent>& mark : marks) {
    graph.enqueue(stream);
    check(driver().event_record(mark.get(), stream), "record an event");
  }
  check(driver().stream_synchronize(stream), "run a kernel");
  double best = milliseconds_between(marks[0], marks[1]);
  for (std::size_t i = 2; i < marks.size(); ++i) best = std::min(best, milliseconds_between(marks[i - 1], marks[i]));
  return best / kRepeats;
}

}  // namespace smelt::backends::cuda
