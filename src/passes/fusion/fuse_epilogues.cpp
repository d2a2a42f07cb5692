#include "passes/fusion/fuse_epilogues.hpp"

#include <algorithm>
#include <map>

#include "ir/analysis.hpp"
#include "ir/builder.hpp"
#include "ir/magnitude.hpp"
#include "passes/analysis/invert.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/origins.hpp"

namespace smelt::passes {
namespace {

using ir::Index;
using ir::Node;
using ir::Scalar;
using ir::ValueId;

const ir::Instruction* sole_plain_load(const Node& map, ValueId value) {
  const ir::Instruction* found = nullptr;
  for (const ir::Instruction& instruction : map.body()->instructions) {
    if (ir::is_reduction(instruction.op)) return nullptr;
    if (instruction.op != ir::Op::Load || map.inputs[static_cast<std::size_t>(instruction.operand)] != value) continue;
    if (found != nullptr || !ir::dependencies_of(instruction).empty()) return nullptr;
    found = &instruction;
  }
  return found;
}

// What replaces `map`: the anchor with a longer epilogue and, if the Map reorders elements, a view of that.
std::vector<Node> absorb(ir::Graph& graph, const Node& anchor, const Node& map) {
  const ValueId value = anchor.outputs.front();
  const ValueId result = map.outputs.front();
  const ir::Instruction* load = sole_plain_load(map, value);
  if (load == nullptr || ir::movement_of(graph, map) != nullptr) return {};
  const ir::Shape shape = graph.shape(value);
  const auto inverse = invert(load->index, graph.shape(result), shape);
  if (!inverse || !ir::can_compose(graph, map, *inverse, anchor)) return {};

  const Index coords = ir::coords_of(shape);
  ir::BodyBuilder builder(graph, {anchor.inputs.begin(), anchor.inputs.begin() + anchor.anchor()->own_input_count()});
  const auto hook = [&](ValueId read, const Index&, std::optional<Scalar>) -> std::optional<Scalar> {
    if (read != value) return std::nullopt;
    const Scalar so_far = anchor.body()->empty() ? builder.accumulator(graph.dtype(value))
                                                 : builder.splice(*anchor.body(), anchor.inputs, coords);
    return as_if_stored(so_far, graph.dtype(value));
  };
  auto [body, operands] = builder.finish(builder.splice(*map.body(), map.inputs, *inverse, std::nullopt, hook));
  Node fused = anchor;
  fused.anchor()->epilogue = std::move(body);
  fused.inputs = std::move(operands);
  fused.outputs = {result};
  add_origins(fused, map);
  if (graph.shape(result) == shape && load->index == coords) return {fused};

  fused.outputs = {graph.add_value({graph.dtype(result), shape})};
  ir::BodyBuilder viewer(graph);
  auto view = viewer.finish(viewer.load(fused.outputs.front(), load->index));
  return {fused, Node{ir::Map{std::move(view.body)}, std::move(view.operands), {result}, {}, map.origins}};
}

// Of two anchors that feed one Map, the one at the end of the longer path should take it: the other then runs early.
std::vector<std::size_t> anchors_deepest_first(const ir::Graph& graph) {
  std::vector<int> depths(graph.values.size());
  std::multimap<int, std::size_t, std::greater<>> by_depth;
  for (std::size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    int depth = 0;
    for (const ValueId input : node.inputs) depth = std::max(depth, depths[static_cast<std::size_t>(input)] + 1);
    for (const ValueId output : node.outputs) depths[static_cast<std::size_t>(output)] = depth;
    if (node.anchor() != nullptr) by_depth.emplace(depth, position);
  }
  std::vector<std::size_t> positions;
  for (const auto& entry : by_depth) positions.push_back(entry.second);
  return positions;
}

}  // namespace

bool fuse_epilogues(ir::Graph& graph, const EpilogueRule& takes_epilogue) {
  constexpr std::size_t kMostInstructions = 64;
  const ir::UseIndex uses(graph);
  std::map<std::size_t, std::vector<Node>> replacements;
  for (const std::size_t position : anchors_deepest_first(graph)) {
    const int user = uses.sole_user(graph.nodes[position].outputs.front());
    const auto user_position = static_cast<std::size_t>(user);
    if (user < 0 || graph.nodes[user_position].as<ir::Map>() == nullptr || replacements.contains(user_position))
      continue;
    std::vector<Node> nodes = absorb(graph, graph.nodes[position], graph.nodes[user_position]);
    if (nodes.empty() || nodes.front().body()->instructions.size() > kMostInstructions) continue;
    if (!takes_epilogue(graph, nodes.front())) continue;
    replacements[position] = {};
    replacements[user_position] = std::move(nodes);
  }
  if (replacements.empty()) return false;
  std::vector<Node> nodes;
  for (std::size_t position = 0; position < graph.nodes.size(); ++position) {
    if (const auto found = replacements.find(position); found != replacements.end()) {
      std::ranges::move(found->second, std::back_inserter(nodes));
    } else {
      nodes.push_back(std::move(graph.nodes[position]));
    }
  }
  graph.nodes = std::move(nodes);
  return true;
}

}  // namespace smelt::passes
