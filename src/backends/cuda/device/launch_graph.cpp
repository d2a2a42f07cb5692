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

std::vector<double> LaunchGraph::time(int rounds, CUstream stream) const {
  // One more run comes first, to hide the host's part in the next.
  std::vector<Owned<CUevent>> marks(static_cast<std::size_t>(rounds) + 1);
  std::ranges::generate(marks, [] { return make_event(true); });
  for (const Owned<CUevent>& mark : marks) {
    enqueue(stream);
    check(driver().event_record(mark.get(), stream), "record an event");
  }
  check(driver().stream_synchronize(stream), "run a kernel");
  std::vector<double> times;
  for (std::size_t i = 1; i < marks.size(); ++i) times.push_back(milliseconds_between(marks[i - 1], marks[i]));
  return times;
}

double time_launches(const std::vector<Launch>& launches, bool overlapping, CUstream stream) {
  // Repeats share out the cost of starting a graph.
  constexpr int kRepeats = 8;
  std::vector<Launch> repeated;
  for (int i = 0; i < kRepeats; ++i) repeated.insert(repeated.end(), launches.begin(), launches.end());
  const Dependencies order = in_sequence(repeated.size());
  return std::ranges::min(LaunchGraph(std::move(repeated), order, overlapping).time(2, stream)) / kRepeats;
}

}  // namespace smelt::backends::cuda
