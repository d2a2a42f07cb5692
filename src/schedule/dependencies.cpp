#include "schedule/dependencies.hpp"

#include <algorithm>
#include <bitset>
#include <map>

namespace smelt::schedule {
namespace {

using LaunchSet = std::bitset<kMostOverlappingLaunches>;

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

Dependencies find_dependencies(const Schedule& schedule, const MemoryPlan& memory, const Clashes& clashes,
                               const std::vector<int>& nodes) {
  if (std::max(nodes.size(), clashes.size()) > kMostOverlappingLaunches) return in_sequence(nodes.size());
  const auto buffer_of = [&](ir::ValueId value) { return static_cast<std::size_t>(schedule.layout(value).buffer); };
  std::vector<LaunchSet> writers(schedule.buffers.size());
  std::vector<LaunchSet> users(schedule.buffers.size());
  std::vector<LaunchSet> ancestors(nodes.size());
  std::map<int, LaunchSet> launches_of;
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
    for (const int earlier : clashes[static_cast<std::size_t>(nodes[launch])]) needed |= launches_of[earlier];
    launches_of[nodes[launch]].set(launch);
    // Then the earlier tenants of its buffers' bytes.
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
