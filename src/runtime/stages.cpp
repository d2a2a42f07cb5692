#include "runtime/stages.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "ir/analysis.hpp"

namespace smelt::runtime {
namespace {

constexpr std::int64_t kMostSteeringElements = 16;

bool holds_numbers(const ir::Graph& graph, const std::vector<ir::ValueId>& values) {
  return std::ranges::all_of(values, [&](ir::ValueId value) {
    return graph.type(value).kind == ir::Type::Kind::Tensor && graph.dtype(value) != DType::String;
  });
}

bool is_tiny_map(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr) return false;
  const auto work = (ir::product(graph.shape(node.outputs[0])) * ir::product(map->reduced)).as_constant();
  return work && *work <= kMostSteeringElements;
}

/// How many of its leading inputs the runtime reads on the host when it runs the node.
std::size_t read_input_count(const ir::Node& node) {
  if (node.as<ir::If>()) return 1;
  return node.as<ir::Loop>() ? 2 : node.inputs.size();
}

/// Each node's first possible stage.
std::vector<std::size_t> earliest_stages(const ir::Graph& graph, const ir::UseIndex& uses,
                                         const std::vector<Runner>& runners) {
  std::vector<std::size_t> stages(graph.nodes.size());
  std::map<int, std::size_t> symbol_stages;
  std::size_t guarded_from = 0;  // A node may rely on any Require that precedes it.
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const ir::Node& node = graph.nodes[i];
    std::size_t stage = guarded_from;
    for (const ir::ValueId input : node.inputs) {
      if (uses.producer(input) < 0) continue;
      const auto producer = static_cast<std::size_t>(uses.producer(input));
      const bool ends_segment = runners[producer] == Runner::Backend && runners[i] != Runner::Backend;
      stage = std::max(stage, stages[producer] + (ends_segment ? 1 : 0));
    }
    if (!symbol_stages.empty()) {
      for (const int symbol : ir::symbols_of(graph, node)) {
        if (const auto found = symbol_stages.find(symbol); found != symbol_stages.end()) {
          stage = std::max(stage, found->second);
        }
      }
    }
    for (const int symbol : node.defines) symbol_stages[symbol] = stage;
    if (node.as<ir::Require>()) guarded_from = stage;
    stages[i] = stage;
  }
  return stages;
}

/// Moves the back end's nodes to the segment of their first user, where they can fuse with it.
void sink_to_users(const ir::Graph& graph, const ir::UseIndex& uses, const std::vector<Runner>& runners,
                   std::vector<std::size_t>& stages) {
  constexpr std::size_t kUnused = std::numeric_limits<std::size_t>::max();
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    if (runners[i] != Runner::Backend) continue;
    std::size_t latest = kUnused;
    for (const ir::ValueId output : graph.nodes[i].outputs) {
      for (const int position : uses.users(output)) {
        const auto user = static_cast<std::size_t>(position);
        latest = std::min(latest, stages[user] - (runners[user] == Runner::Backend ? 0 : 1));
      }
    }
    if (latest != kUnused) stages[i] = latest;
  }
}

}  // namespace

bool suits_backend(const ir::Graph& graph, const ir::Node& node, const backends::Backend& backend) {
  if (node.as<ir::Require>() || node.as<ir::HostCall>() || node.as<ir::ReadScalars>()) return false;
  return node.defines.empty() && holds_numbers(graph, node.inputs) && holds_numbers(graph, node.outputs) &&
         backend.takes(graph, node);
}

std::vector<Runner> choose_runners(const ir::Graph& graph, const backends::Backend& backend, std::vector<bool> on_host,
                                   bool is_loop_body) {
  const auto is_on_host = [&](ir::ValueId value) -> bool { return on_host[static_cast<std::size_t>(value)]; };
  std::vector<Runner> runners;
  for (const ir::Node& node : graph.nodes) {
    runners.push_back(suits_backend(graph, node, backend) ? Runner::Backend : Runner::Runtime);
    if (is_tiny_map(graph, node) && std::ranges::all_of(node.inputs, is_on_host)) {
      on_host[static_cast<std::size_t>(node.outputs[0])] = true;
    }
  }

  std::vector<bool> is_read(graph.values.size());
  if (is_loop_body) is_read[static_cast<std::size_t>(graph.outputs[0])] = true;
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const ir::Node& node = graph.nodes[i];
    if (runners[i] == Runner::Backend) {
      if (!node.as<ir::Map>()) continue;
      if (!is_on_host(node.outputs[0]) || !is_read[static_cast<std::size_t>(node.outputs[0])]) continue;
      runners[i] = Runner::Steering;
    }
    for (std::size_t k = 0; k < read_input_count(node); ++k) is_read[static_cast<std::size_t>(node.inputs[k])] = true;
  }
  return runners;
}

std::vector<Stage> assign_stages(const ir::Graph& graph, const std::vector<Runner>& runners) {
  const ir::UseIndex uses(graph);
  std::vector<std::size_t> numbers = earliest_stages(graph, uses, runners);
  sink_to_users(graph, uses, runners, numbers);
  std::vector<Stage> stages;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (stages.size() <= numbers[i]) stages.resize(numbers[i] + 1);
    Stage& stage = stages[numbers[i]];
    (runners[i] == Runner::Backend ? stage.segment : stage.own).push_back(i);
  }
  return stages;
}

}  // namespace smelt::runtime
