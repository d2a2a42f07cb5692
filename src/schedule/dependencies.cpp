#include "schedule/dependencies.hpp"

#include <algorithm>
#include <bitset>

namespace smelt::schedule {
namespace {

// The search is quadratic, and so long a program has little to gain from it.
constexpr std::size_t kMostLaunches = 1024;
using LaunchSet = std::bitset<kMostLaunches>;

bool share_bytes(const Schedule& schedule, const MemoryPlan& memory, std::size_t a, std::size_t b) {
  return a != b && schedule.buffers[a].kind == Buffer::Kind::Arena && schedule.buffers[b].kind == Buffer::Kind::Arena &&
         memory.offsets[a] < memory.offsets[b] + memory.sizes[b] &&
         memory.offsets[b] < memory.offsets[a] + memory.sizes[a];
}

Dependencies in_sequence(std::size_t count) {
  Dependencies chain(count);
  for (std::size_t i = 1; i < count; ++i) chain[i] = {i - 1};
  return chain;
}

}  // namespace

Dependencies find_dependencies(const Schedule& schedule, const MemoryPlan& memory, const std::vector<int>& nodes) {
  if (nodes.size() > kMostLaunches) return in_sequence(nodes.size());
  const auto buffer_of = [&](ir::ValueId value) { return static_cast<std::size_t>(schedule.layout(value).buffer); };
  std::vector<LaunchSet> writers(schedule.buffers.size());
  std::vector<LaunchSet> users(schedule.buffers.size());
  std::vector<LaunchSet> ancestors(nodes.size());
  LaunchSet with_regions;
  Dependencies dependencies(nodes.size());
  for (std::size_t launch = 0; launch < nodes.size(); ++launch) {
    const ir::Node& node = schedule.graph.nodes[static_cast<std::size_t>(nodes[launch])];
    LaunchSet needed;
    if (launch > 0 && nodes[launch - 1] == nodes[launch]) needed.set(launch - 1);
    if (!node.regions().empty()) {
      // They share one part of the arena.
      needed |= with_regions;
      with_regions.set(launch);
    }
    for (const ir::ValueId input : node.inputs) needed |= writers[buffer_of(input)];
    // The nodes that write one buffer write different parts of it, so only earlier tenants of its bytes matter.
    for (const ir::ValueId output : node.outputs) {
      for (std::size_t other = 0; other < users.size(); ++other) {
        if (share_bytes(schedule, memory, buffer_of(output), other)) needed |= users[other];
      }
    }
    for (std::size_t earlier = launch; earlier-- > 0;) {
      if (!needed[earlier] || ancestors[launch][earlier]) continue;
      dependencies[launch].push_back(earlier);
      ancestors[launch] |= ancestors[earlier];
      ancestors[launch].set(earlier);
    }
    for (const ir::ValueId input : node.inputs) users[buffer_of(input)].set(launch);
    for (const ir::ValueId output : node.outputs) {
      users[buffer_of(output)].set(launch);
      writers[buffer_of(output)].set(launch);
    }
  }
  return dependencies;
}

}  // namespace smelt::schedule
