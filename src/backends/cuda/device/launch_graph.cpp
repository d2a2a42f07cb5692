#include "backends/cuda/device/launch_graph.hpp"

#include <algorithm>

namespace smelt::backends::cuda {

LaunchGraph::LaunchGraph(std::vector<Job> jobs, bool overlapping)
    : jobs_(std::move(jobs)), overlapping_(overlapping && driver().graph_add_edges != nullptr) {
  if (jobs_.empty()) return;
  graph_ = make_graph();
  ends_ = add(graph_.get(), jobs_);
  executable_ = instantiate(graph_);
}

std::vector<CUgraphNode> LaunchGraph::add_to(CUgraph graph, std::span<const CUgraphNode> before, std::vector<Job>& jobs,
                                             bool overlapping) {
  return LaunchGraph({}, overlapping).add(graph, jobs, before);
}

std::vector<CUgraphNode> LaunchGraph::add(CUgraph graph, std::vector<Job>& jobs, std::span<const CUgraphNode> first) {
  const Driver& d = driver();
  CUgraphEdgeData early_start{};
  early_start.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  early_start.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  std::vector<CUgraphNode> ends;
  for (Job& job : jobs) {
    CUgraphConditionalHandle condition{};
    if (!job.regions.empty()) {
      CUcontext context = nullptr;
      d.context_current(&context);
      check(d.graph_make_condition(&condition, graph, context, 0, 0), "make a graph's condition");
      job.launch.steer(condition);
    }
    // Only kernels can let the next one start early, and a cooperative one needs the whole GPU to itself.
    std::vector<CUgraphNode> before;
    if (job.after.empty()) before.assign(first.begin(), first.end());
    bool starts_early = overlapping_ && !job.after.empty() && !job.launch.is_cooperative();
    for (const std::size_t earlier : job.after) {
      before.push_back(ends[earlier]);
      starts_early &= jobs[earlier].regions.empty() && !jobs[earlier].launch.is_cooperative();
    }
    CUgraphNode node = job.launch.add_to(graph, std::span(before).first(starts_early ? 0 : before.size()));
    for (CUgraphNode earlier : before) {
      if (starts_early) check(d.graph_add_edges(graph, &earlier, &node, &early_start, 1), "order two kernels");
    }
    if (job.launch.may_move()) movable_.emplace_back(&job.launch, node);
    if (job.launch.kernel().takes_newer_arguments) {
      places_in_table_[&job.launch] = table_.size();
      table_.resize(table_.size() + job.launch.arguments().size());
    }
    ends.push_back(job.regions.empty() ? node : add_regions(graph, job, node, condition));
  }
  return ends;
}

CUgraphNode LaunchGraph::add_regions(CUgraph graph, Job& job, CUgraphNode decider, CUgraphConditionalHandle condition) {
  const bool loops = job.step->advance.has_value();
  CUgraphNodeParams parameters{};
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  parameters.conditional.handle = condition;
  parameters.conditional.type = loops ? CU_GRAPH_COND_TYPE_WHILE : CU_GRAPH_COND_TYPE_IF;
  parameters.conditional.size = static_cast<unsigned>(job.regions.size());
  driver().context_current(&parameters.conditional.ctx);
  CUgraphNode node = nullptr;
  check(driver().graph_add_node(&node, graph, &decider, nullptr, 1, &parameters), "add a condition to a graph");
  if (loops) job.regions.front().back().launch.steer(condition);
  for (std::size_t i = 0; i < job.regions.size(); ++i) add(parameters.conditional.phGraph_out[i], job.regions[i]);
  return node;
}

void LaunchGraph::allocate_table(Queue& queue) {
  if (!table_.empty()) table_on_device_ = queue.allocate(std::span(table_).size_bytes(), "the kernels' arguments");
}

void LaunchGraph::patch(Launch& launch, CUgraphNode node) {
  if (!launch.kernel().takes_newer_arguments) return launch.patch(executable_.get(), node);
  const std::size_t place = places_in_table_.at(&launch);
  std::ranges::copy(launch.arguments(), &table_[place]);
  is_table_stale_ = true;
  launch.patch_to_read(static_cast<CUtensorMap*>(table_on_device_.get()) + place, executable_.get(), node);
}

void LaunchGraph::update(const ir::Bindings& symbols) {
  for (const auto& [launch, node] : movable_) {
    if (launch->update(symbols)) patch(*launch, node);
  }
}

void LaunchGraph::resize(std::size_t job, const LaunchSizes& sizes, const ir::Bindings& symbols) {
  Launch& launch = jobs_[job].launch;
  launch.resize(sizes, symbols);
  patch(launch, ends_[job]);
}

void LaunchGraph::enqueue(CUstream stream) {
  if (is_table_stale_) {
    // The driver has taken a copy of ordinary memory when it returns.
    check(
        driver().upload(device_address(table_on_device_.get()), table_.data(), std::span(table_).size_bytes(), stream),
        "copy to the GPU");
    is_table_stale_ = false;
  }
  if (executable_) check(driver().graph_launch(executable_.get(), stream), "launch a graph");
}

std::vector<double> LaunchGraph::time(int rounds, CUstream stream) {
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
  constexpr std::size_t kRepeats = 8;
  std::vector<Job> repeated;
  for (std::size_t i = 0; i < kRepeats * launches.size(); ++i) {
    repeated.push_back({launches[i % launches.size()]});
    if (i > 0) repeated.back().after = {i - 1};
  }
  return std::ranges::min(LaunchGraph(std::move(repeated), overlapping).time(2, stream)) / kRepeats;
}

}  // namespace smelt::backends::cuda
