#include "backends/cuda/shortcuts.hpp"

#include <algorithm>
#include <set>

namespace smelt::backends::cuda {
namespace {

struct Traffic {
  std::vector<std::size_t> writers;
  std::vector<std::pair<std::size_t, int>> readers;  // nodes and slots
};

std::vector<Traffic> traffic_of_buffers(const schedule::Schedule& schedule) {
  std::vector<Traffic> traffic(schedule.buffers.size());
  const auto of = [&](ir::ValueId value) -> Traffic& {
    return traffic[static_cast<std::size_t>(schedule.layout(value).buffer)];
  };
  for (std::size_t position = 0; position < schedule.graph.nodes.size(); ++position) {
    const ir::Node& node = schedule.graph.nodes[position];
    for (const ir::ValueId output : node.outputs) of(output).writers.push_back(position);
    for (int slot = 0; slot < std::ssize(node.inputs); ++slot)
      of(node.inputs[static_cast<std::size_t>(slot)]).readers.emplace_back(position, slot);
  }
  return traffic;
}

}  // namespace

Shortcuts::Shortcuts(Compilation& compilation, const schedule::Schedule& schedule)
    : shortcuts_(schedule.graph.nodes.size()), is_needed_(schedule.graph.nodes.size(), 1) {
  const std::vector<ir::Node>& nodes = schedule.graph.nodes;
  const std::vector<Traffic> traffic = traffic_of_buffers(schedule);
  const auto traffic_of = [&](ir::ValueId value) -> const Traffic& {
    return traffic[static_cast<std::size_t>(schedule.layout(value).buffer)];
  };
  const auto hookable = [&](const ir::Node& reader, int slot) -> const ir::Node* {
    const ir::ValueId value = reader.inputs[static_cast<std::size_t>(slot)];
    const auto& [writers, readers] = traffic_of(value);
    if (writers.size() != 1 || schedule.buffer_of(value).kind != schedule::Buffer::Kind::Arena) return nullptr;
    const ir::Node& map = nodes[writers.front()];
    // It would have to run all the same for a reader of another kind.
    const auto reads_alike = [&](const auto& other) {
      return other.second == slot && nodes[other.first].primitive.index() == reader.primitive.index();
    };
    const bool fits = map.as<ir::Map>() != nullptr && map.outputs == std::vector{value} &&
                      !compilation.pins.covers(map) && std::ranges::all_of(readers, reads_alike);
    return fits ? &map : nullptr;
  };
  for (std::size_t position = 0; position < nodes.size(); ++position) {
    const ir::Node& node = nodes[position];
    if (ir::product(schedule.graph.shape(node.outputs.front())) == 0) continue;
    const auto make = generator_for(compilation, schedule.graph, node).shortcuts;
    if (make == nullptr) continue;
    shortcuts_[position] = make({compilation, schedule, node}, [&](int slot) { return hookable(node, slot); });
    for (const Shortcut& shortcut : shortcuts_[position]) {
      is_needed_[position] = is_needed_[position] - shortcut.applies;
      for (const Shortcut::LoadHook& hook : shortcut.hooks) {
        hooked_.insert({traffic_of(node.inputs[static_cast<std::size_t>(hook.slot)]).writers.front(), position});
      }
    }
  }
  const auto loads_from_memory = [&](std::size_t reader, int slot) {
    ir::Expr loads = 1;
    for (const Shortcut& shortcut : shortcuts_[reader]) {
      const auto hook = std::ranges::find(shortcut.hooks, slot, &Shortcut::LoadHook::slot);
      if (hook != shortcut.hooks.end()) loads = loads - hook->applies;
    }
    return loads;
  };
  for (const Hooked& hooked : hooked_) {
    ir::Expr& is_needed = is_needed_[hooked.map] = 0;
    for (const auto& [reader, slot] : traffic_of(nodes[hooked.map].outputs.front()).readers)
      is_needed = max(is_needed, loads_from_memory(reader, slot));
  }
}

bool Shortcuts::is_hooked(int map) const {
  const auto found = hooked_.lower_bound({static_cast<std::size_t>(map), 0});
  return found != hooked_.end() && found->map == static_cast<std::size_t>(map);
}

void Shortcuts::note_hooks_in(schedule::Schedule& schedule) const {
  std::set<std::size_t> maps;
  for (const Hooked& hooked : hooked_) {
    const ir::Node& map = schedule.graph.nodes[hooked.map];
    std::ranges::copy(map.inputs, std::back_inserter(schedule.graph.nodes[hooked.reader].inputs));
    if (!maps.insert(hooked.map).second) continue;
    schedule.buffers[static_cast<std::size_t>(schedule.layout(map.outputs.front()).buffer)].element_count *=
        is_needed_[hooked.map];
  }
}

}  // namespace smelt::backends::cuda
