#include "passes/memory_plan.hpp"

#include <algorithm>

namespace smelt::passes {
namespace {

constexpr std::size_t kAlignment = 256;

struct Lifetime {
  std::size_t buffer = 0;
  std::size_t first = SIZE_MAX;
  std::size_t last = 0;
};

std::vector<Lifetime> arena_lifetimes(const Schedule& schedule) {
  std::vector<Lifetime> lives(schedule.buffers.size());
  for (std::size_t step = 0; step < schedule.graph.nodes.size(); ++step) {
    const ir::Node& node = schedule.graph.nodes[step];
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ir::ValueId value : *values) {
        if (schedule.buffer_of(value).kind != Buffer::Kind::Arena) continue;
        const auto buffer = static_cast<std::size_t>(schedule.layout(value).buffer);
        lives[buffer] = {buffer, std::min(lives[buffer].first, step), step};
      }
    }
  }
  std::erase_if(lives, [](const Lifetime& life) { return life.first == SIZE_MAX; });
  return lives;
}

std::size_t aligned(std::size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule, const ir::Bindings& symbols) {
  MemoryPlan plan;
  plan.offsets.resize(schedule.buffers.size());
  for (const Buffer& buffer : schedule.buffers) {
    const std::int64_t count = element_count({ir::evaluate(buffer.element_count, symbols)});
    plan.sizes.push_back(static_cast<std::size_t>(count) * size_of(buffer.dtype));
  }
  for (const ir::Node& node : schedule.graph.nodes) {
    // A kernel's further outputs are its workspace, but for those of a Map and of control flow.
    if (node.outputs.size() < 2 || node.as<ir::Map>() != nullptr || !node.regions().empty()) continue;
    const auto buffer = static_cast<std::size_t>(schedule.layout(node.outputs.back()).buffer);
    plan.workspace_bytes = std::max(plan.workspace_bytes, plan.sizes[buffer]);
  }
  std::vector<Lifetime> lives = arena_lifetimes(schedule);
  std::ranges::stable_sort(lives, std::greater{}, [&](const Lifetime& life) { return plan.sizes[life.buffer]; });

  // Largest first, each into the lowest gap among the placed buffers that are alive with it.
  std::vector<std::vector<std::size_t>> alive_at(schedule.graph.nodes.size());
  std::vector<std::size_t> live_bytes(alive_at.size());
  for (const Lifetime& life : lives) {
    const std::size_t bytes = aligned(plan.sizes[life.buffer]);
    std::vector<std::size_t> neighbours;
    for (std::size_t step = life.first; step <= life.last; ++step) {
      neighbours.insert(neighbours.end(), alive_at[step].begin(), alive_at[step].end());
      alive_at[step].push_back(life.buffer);
      plan.peak_live_bytes = std::max(plan.peak_live_bytes, live_bytes[step] += bytes);
    }
    std::ranges::sort(neighbours, {}, [&](std::size_t buffer) { return plan.offsets[buffer]; });
    std::size_t offset = 0;
    for (const std::size_t other : neighbours) {
      if (offset + bytes <= plan.offsets[other]) break;
      offset = std::max(offset, plan.offsets[other] + aligned(plan.sizes[other]));
    }
    plan.offsets[life.buffer] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, offset + bytes);
  }
  return plan;
}

}  // namespace smelt::passes
