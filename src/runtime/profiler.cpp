#include "runtime/profiler.hpp"

#include <algorithm>

#include "runtime/describe.hpp"
#include "runtime/work.hpp"

namespace smelt::runtime {
namespace {

/// The node, from `first` on, that a back end's next kernel stands for; the number of nodes if there is none.
std::size_t find_node(const schedule::Schedule& schedule, std::size_t first, const KernelInfo& kernel, bool skips_empty,
                      const ir::Bindings& symbols) {
  for (; first < schedule.graph.nodes.size(); ++first) {
    const ir::Node& node = schedule.graph.nodes[first];
    // A Map that has become a load hook keeps its shape, but has no memory.
    if (skips_empty && (ir::evaluate(ir::product(schedule.graph.shape(node.outputs[0])), symbols) == 0 ||
                        !is_stored(schedule, node.outputs[0], symbols)))
      continue;
    if (node.origins == kernel.nodes) break;
  }
  return first;
}

void add_every_kernel(const backends::Program& program, const ir::Bindings& symbols, Profiler& profiler) {
  std::vector<KernelTime> times;
  for (KernelInfo& kernel : program.kernels()) times.push_back({std::move(kernel)});
  profiler.add_program(program, std::move(times), symbols);
  for (const auto& region : program.regions()) add_every_kernel(*region.program, symbols, profiler);
}

void add_every_step(const Plan& plan, const ir::Bindings& symbols, Profiler& profiler) {
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::Segment) {
      add_every_kernel(*step.program, symbols, profiler);
    } else if (step.kind != Step::Kind::Require) {
      profiler.add_host_step(step, 0);
    }
    for (const Plan& region : step.regions) add_every_step(region, symbols, profiler);
  }
}

}  // namespace

void Profiler::add_program(const backends::Program& program, std::vector<KernelTime> times,
                           const ir::Bindings& symbols) {
  ++entries_[&program];
  const schedule::Schedule& schedule = program.schedule();
  const std::vector<ir::Node>& nodes = schedule.graph.nodes;
  const bool skips_empty = times.size() != nodes.size();
  std::size_t next = 0;
  for (KernelTime& time : times) {
    std::size_t position = find_node(schedule, next, time.kernel, skips_empty, symbols);
    if (position == nodes.size() && next > 0) {  // a further launch for the same node
      kernels_[&program][next - 1].milliseconds += time.milliseconds;
      continue;
    }
    position = std::min(position, nodes.size() - 1);
    KernelProfile& total = kernels_[&program][position];
    Work work = work_of(schedule, nodes[position], symbols);
    // Products with no kernel of their own are the earlier links of its chain.
    for (; next < position; ++next) {
      if (nodes[next].anchor() == nullptr) continue;
      work.flops += work_of(schedule, nodes[next], symbols).flops;
      work.is_product = true;
    }
    next = position + 1;
    // The graph does not say whether a kernel rounds its FP32 factors.
    if (work.is_product) work.precision = time.kernel.precision;
    work.flops += total.work.flops;
    work.bytes += total.work.bytes;
    total = {{std::move(time.kernel), total.milliseconds + time.milliseconds}, total.calls + 1, std::move(work)};
  }
}

void Profiler::add_host_step(const Step& step, double milliseconds) {
  KernelProfile& total = kernels_[&step][0];
  if (total.calls++ == 0) total.kernel = describe_step(step);
  total.milliseconds += milliseconds;
}

Profile Profiler::take(const Plan& plan) {
  Profile profile;
  collect(plan, std::nullopt, profile);
  return profile;
}

void Profiler::collect(const Plan& plan, std::optional<std::size_t> region, Profile& profile) {
  for (const Step& step : plan.steps) {
    if (step.program) collect(*step.program, region, profile);
    for (auto& entry : kernels_[&step]) profile.kernels.emplace_back(std::move(entry.second)).region = region;
    for (const Plan& inner : step.regions) {
      const char* role = step.kind == Step::Kind::Loop ? "body" : &inner == step.regions.data() ? "then" : "else";
      const std::vector<std::string>& origins = step.node->origins;
      profile.regions.push_back({origins.empty() ? "" : origins.front(), role, region, entries_[&inner]});
      collect(inner, profile.regions.size() - 1, profile);
    }
  }
}

void Profiler::collect(const backends::Program& program, std::optional<std::size_t> region, Profile& profile) {
  std::map<std::size_t, KernelProfile>& kernels = kernels_[&program];
  const auto take_through = [&](std::size_t node) {
    for (; !kernels.empty() && kernels.begin()->first <= node; kernels.erase(kernels.begin())) {
      profile.kernels.emplace_back(std::move(kernels.begin()->second)).region = region;
    }
  };
  for (const backends::Program::Region& inner : program.regions()) {
    take_through(inner.node);
    const std::vector<std::string>& origins = program.schedule().graph.nodes[inner.node].origins;
    profile.regions.push_back({origins.empty() ? "" : origins.front(), inner.role, region, entries_[inner.program]});
    collect(*inner.program, profile.regions.size() - 1, profile);
  }
  take_through(SIZE_MAX);
}

Profile outline_of(const Plan& plan, const ir::Bindings& symbols) {
  Profiler profiler;
  add_every_step(plan, symbols, profiler);
  return profiler.take(plan);
}

}  // namespace smelt::runtime
