#include "schedule/access.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace smelt::schedule {
namespace {

using ir::Expr;

// The proofs are pairwise. In a buffer of more pieces, each simply waits for those before it.
constexpr std::size_t kMostProvedWriters = 128;

// From its first byte to past its last, leaving out the axes that step by whole periods. A period of 0 is none.
Expr span_of(const Access& access, const Expr& period) {
  Expr span = access.run;
  for (std::size_t axis = 0; axis < access.counts.size(); ++axis) {
    if (!ir::is_multiple(access.strides[axis], period)) span += (access.counts[axis] - 1) * access.strides[axis];
  }
  return span;
}

// Whether, in each period, `b` starts after `a` ends, and ends before `a` starts again.
bool follows(const Access& a, const Access& b, const Expr& period) {
  Expr distance = b.start - a.start;
  if (distance.is_constant() && period.is_constant() && period != 0) distance = distance % period;
  return ir::provably_non_negative(distance - span_of(a, period)) &&
         (period == 0 || ir::provably_non_negative(period - distance - span_of(b, period)));
}

std::vector<Access> writes_of_others(const Schedule& schedule, const ir::Node& node, int buffer) {
  std::vector<Access> writes;
  for (const ir::Node& other : schedule.graph.nodes) {
    for (const ir::ValueId value : other.outputs) {
      if (&other != &node && schedule.layout(value).buffer == buffer)
        writes.push_back(access_to(schedule, value, true));
    }
  }
  return writes;
}

}  // namespace

Access access_to(const Schedule& schedule, ir::ValueId value, bool writes) {
  const Layout& layout = schedule.layout(value);
  const auto element = static_cast<std::int64_t>(size_of(schedule.buffer_of(value).dtype));
  Access access{layout.buffer, writes, layout.offset * element, element, schedule.graph.shape(value), layout.strides};
  for (Expr& stride : access.strides) stride *= element;
  return access;
}

std::vector<Access> accesses_of(const Schedule& schedule, const ir::Node& node) {
  std::vector<Access> accesses;
  accesses.reserve(node.inputs.size() + node.outputs.size());
  for (const ir::ValueId value : node.inputs) accesses.push_back(access_to(schedule, value, false));
  for (const ir::ValueId value : node.outputs) accesses.push_back(access_to(schedule, value, true));
  return accesses;
}

bool are_disjoint(const Access& a, const Access& b) {
  const auto alternate = [&](const Expr& period) { return follows(a, b, period) || follows(b, a, period); };
  return a.buffer != b.buffer || ir::product(a.counts) == 0 || ir::product(b.counts) == 0 || alternate(0) ||
         std::ranges::any_of(a.strides, alternate) || std::ranges::any_of(b.strides, alternate);
}

bool spoils_nothing(const Schedule& schedule, const ir::Node& node, const Access& write) {
  // Only the arena's buffers are sure to end on a multiple of 16 bytes.
  return schedule.buffers[static_cast<std::size_t>(write.buffer)].kind == Buffer::Kind::Arena &&
         std::ranges::all_of(writes_of_others(schedule, node, write.buffer),
                             [&](const Access& other) { return are_disjoint(write, other); });
}

Clashes find_clashes(const Schedule& schedule, std::span<const std::vector<Access>> stated) {
  struct History {
    std::vector<std::pair<int, const Access*>> touches;
    std::size_t writers = 0;
  };
  std::vector<History> histories(schedule.buffers.size());
  Clashes clashes(stated.size());
  for (std::size_t position = 0; position < stated.size(); ++position) {
    const ir::Node& node = schedule.graph.nodes[position];
    const std::vector<Access> own = accesses_of(schedule, node);
    for (const Access& write : stated[position]) {
      if (!write.writes) continue;
      if (std::ranges::find(own, write) == own.end() && !spoils_nothing(schedule, node, write)) {
        fail(ErrorKind::Internal, "the kernel of {} may write over bytes that are not its own. Please report this",
             node.origins.empty() ? "a node" : node.origins.front());
      }
      if (stated.size() > kMostOverlappingLaunches) continue;
      History& history = histories[static_cast<std::size_t>(write.buffer)];
      const bool is_proved = ++history.writers <= kMostProvedWriters;
      for (const auto& [earlier, access] : history.touches) {
        if (!is_proved || !are_disjoint(write, *access)) clashes[position].push_back(earlier);
      }
    }
    for (const Access& access : stated[position]) {
      histories[static_cast<std::size_t>(access.buffer)].touches.emplace_back(static_cast<int>(position), &access);
    }
  }
  return clashes;
}

}  // namespace smelt::schedule
