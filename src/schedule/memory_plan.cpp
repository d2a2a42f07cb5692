#include "schedule/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/fail.hpp"

namespace smelt::schedule {
namespace {

constexpr std::size_t kAlignment = 256;
// Largest first takes time in proportion to the buffers' lifetimes, added up. This many steps take a tenth of a second.
constexpr std::size_t kMostLivedSteps = 1'000'000;
constexpr std::size_t kMostTries = 16;
constexpr std::size_t kLeastHeadroom = std::size_t{64} << 10U;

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

std::size_t bytes_of(const MemoryPlan& plan, const Lifetime& life) { return aligned(plan.sizes[life.buffer]); }

std::size_t peak_of(const MemoryPlan& plan, const std::vector<Lifetime>& lives, std::size_t steps) {
  std::vector<std::size_t> live_bytes(steps + 1);
  for (const Lifetime& life : lives) {
    live_bytes[life.first] += bytes_of(plan, life);
    live_bytes[life.last + 1] -= bytes_of(plan, life);
  }
  std::partial_sum(live_bytes.begin(), live_bytes.end(), live_bytes.begin());
  return std::ranges::max(live_bytes);
}

/// Each goes into the lowest gap among the placed buffers that are alive with it.
void place_in_gaps(const std::vector<Lifetime>& lives, std::size_t steps, MemoryPlan& plan) {
  plan.arena_bytes = 0;
  std::vector<std::vector<std::size_t>> alive_at(steps);
  std::vector<std::vector<std::size_t>> born_at(steps);
  for (const Lifetime& life : lives) {
    const std::size_t bytes = bytes_of(plan, life);
    std::vector<std::size_t> neighbours = alive_at[life.first];
    for (std::size_t step = life.first; step <= life.last; ++step) {
      if (step > life.first) neighbours.insert(neighbours.end(), born_at[step].begin(), born_at[step].end());
      alive_at[step].push_back(life.buffer);
    }
    born_at[life.first].push_back(life.buffer);
    std::ranges::sort(neighbours, {}, [&](std::size_t buffer) { return plan.offsets[buffer]; });
    std::size_t offset = 0;
    for (const std::size_t other : neighbours) {
      if (offset + bytes <= plan.offsets[other]) break;
      offset = std::max(offset, plan.offsets[other] + aligned(plan.sizes[other]));
    }
    plan.offsets[life.buffer] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, offset + bytes);
  }
}

/// Where that leaves much waste, the first buffer to overshoot is placed before all others, and so on a few times.
void place_largest_first(std::vector<Lifetime> lives, std::size_t steps, std::size_t tries, MemoryPlan& plan) {
  std::ranges::stable_sort(lives, std::greater{}, [&](const Lifetime& life) { return plan.sizes[life.buffer]; });
  place_in_gaps(lives, steps, plan);
  const std::size_t good_enough = plan.peak_live_bytes + plan.peak_live_bytes / 16;
  for (MemoryPlan other = plan; plan.arena_bytes > good_enough && tries > 1; --tries) {
    const auto overshoots = std::ranges::find_if(
        lives, [&](const Lifetime& life) { return other.offsets[life.buffer] + bytes_of(other, life) > good_enough; });
    std::rotate(lives.begin(), overshoots, overshoots + 1);
    place_in_gaps(lives, steps, other);
    if (other.arena_bytes < plan.arena_bytes) plan = other;
  }
}

/// The free parts of an arena that has no end.
class Gaps {
 public:
  Gaps() { add(0, SIZE_MAX); }

  /// From the smallest that fits. Returns the offset.
  std::size_t take(std::size_t bytes) {
    const auto found = by_size_.lower_bound({bytes, 0});
    if (found == by_size_.end()) fail(ErrorKind::Memory, "out of memory: the activations would pass 2^64 bytes");
    const auto [size, offset] = *found;
    remove(offset);
    if (size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      if (const auto [start, size] = *std::prev(after); start + size == offset) {
        bytes += remove(start);
        offset = start;
      }
    }
    add(offset, bytes);
  }

 private:
  void add(std::size_t offset, std::size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  std::size_t remove(std::size_t offset) {
    const std::size_t size = by_offset_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

/// As an allocator would, while the graph runs. It packs less tightly, but its time does not grow with a graph's width.
void place_in_order(const std::vector<Lifetime>& lives, std::size_t steps, MemoryPlan& plan) {
  std::vector<std::vector<const Lifetime*>> starting(steps);
  std::vector<std::vector<const Lifetime*>> ending(steps);
  for (const Lifetime& life : lives) {
    if (bytes_of(plan, life) == 0) continue;
    starting[life.first].push_back(&life);
    ending[life.last].push_back(&life);
  }
  Gaps gaps;
  for (std::size_t step = 0; step < steps; ++step) {
    for (const Lifetime* life : starting[step]) {
      plan.offsets[life->buffer] = gaps.take(bytes_of(plan, *life));
      plan.arena_bytes = std::max(plan.arena_bytes, plan.offsets[life->buffer] + bytes_of(plan, *life));
    }
    for (const Lifetime* life : ending[step]) gaps.give_back(plan.offsets[life->buffer], bytes_of(plan, *life));
  }
}

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule, const ir::Bindings& symbols, bool headroom) {
  MemoryPlan plan;
  plan.offsets.resize(schedule.buffers.size());
  for (const Buffer& buffer : schedule.buffers) {
    const std::int64_t count = element_count({ir::evaluate(buffer.element_count, symbols)});
    std::size_t& size = plan.sizes.emplace_back(static_cast<std::size_t>(count) * size_of(buffer.dtype));
    if (headroom && !buffer.element_count.is_constant()) size += std::max(size / 4, kLeastHeadroom);
  }
  for (const ir::Node& node : schedule.graph.nodes) {
    // A kernel's further outputs are its workspace, but for those of a Map and of control flow.
    if (node.outputs.size() < 2 || node.as<ir::Map>() != nullptr || !node.regions().empty()) continue;
    if (node.anchor() != nullptr && !is_workspace_of_product(schedule.graph, node, node.outputs.back())) continue;
    const auto buffer = static_cast<std::size_t>(schedule.layout(node.outputs.back()).buffer);
    plan.workspace_bytes = std::max(plan.workspace_bytes, plan.sizes[buffer]);
  }
  std::vector<Lifetime> lives = arena_lifetimes(schedule);
  const std::size_t steps = schedule.graph.nodes.size();
  plan.peak_live_bytes = peak_of(plan, lives, steps);
  std::size_t lived_steps = 0;
  for (const Lifetime& life : lives) lived_steps += life.last - life.first + 1;
  if (lived_steps <= kMostLivedSteps) {
    place_largest_first(std::move(lives), steps, std::min(kMostTries, kMostLivedSteps / (lived_steps + 1)), plan);
  } else {
    place_in_order(lives, steps, plan);
  }
  return plan;
}

}  // namespace smelt::schedule
