#include "onnx/node_order.hpp"

#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_map>

#include "onnx/context.hpp"
#include "onnx/lower.hpp"
#include "onnx/scope.hpp"

namespace smelt::onnx {
namespace {

enum class State : std::uint8_t { Waiting, Open, Placed };

struct Visit {
  std::size_t node;
  std::set<std::string> unmet;
};

[[noreturn]] void fail_cycle(const GraphProto& graph, const std::vector<Visit>& path, std::size_t producer,
                             const std::string& name) {
  const auto length = path.end() - std::ranges::find(path, producer, &Visit::node);
  fail(ErrorKind::Model, "the graph has a cycle of {} node{}: {} reads '{}', which depends on its own output", length,
       length == 1 ? "" : "s", label_of(graph.nodes[path.back().node]), name);
}

}  // namespace

std::vector<const NodeProto*> in_dependency_order(const GraphProto& graph, const Scope& scope) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (!name.empty()) producers.emplace(name, i);
    }
  }
  std::vector<State> states(graph.nodes.size(), State::Waiting);
  std::vector<const NodeProto*> ordered;
  std::vector<Visit> path;  // not the call stack, as a chain may be as long as the graph
  const auto open = [&](std::size_t node) {
    states[node] = State::Open;
    path.push_back({node, names_read_by(graph.nodes[node])});
  };
  for (std::size_t root = 0; root < graph.nodes.size(); ++root) {
    if (states[root] == State::Waiting) open(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.unmet.empty()) {
        states[visit.node] = State::Placed;
        ordered.push_back(&graph.nodes[visit.node]);
        path.pop_back();
        continue;
      }
      const std::string name = std::move(visit.unmet.extract(visit.unmet.begin()).value());
      const auto producer = producers.find(name);
      if (producer == producers.end() || scope.owner_of(name) != nullptr) continue;
      if (states[producer->second] == State::Open) fail_cycle(graph, path, producer->second, name);
      if (states[producer->second] == State::Waiting) open(producer->second);
    }
  }
  return ordered;
}

}  // namespace smelt::onnx
