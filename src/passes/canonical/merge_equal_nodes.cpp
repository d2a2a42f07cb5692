#include "passes/canonical/merge_equal_nodes.hpp"

#include <algorithm>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/hash.hpp"
#include "ir/analysis.hpp"
#include "passes/analysis/aliases.hpp"

namespace smelt::passes {
namespace {

// Larger constants are equal only if they share their memory, so that no weights are read.
constexpr std::size_t kMostComparedBytes = 1024;

bool is_compared_by_content(const Tensor& tensor) {
  return tensor.dtype() != DType::String && tensor.byte_count() <= kMostComparedBytes;
}

std::span<const std::byte> bytes_of(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor.byte_count()};
}

void merge_constants(const ir::Graph& graph, Aliases& aliases) {
  const auto hash = [&](ir::ValueId id) {
    const Tensor& tensor = *graph.constant(id);
    return is_compared_by_content(tensor) ? hash_bytes(bytes_of(tensor)) : std::hash<void*>()(tensor.data());
  };
  const auto equal = [&](ir::ValueId left, ir::ValueId right) {
    const Tensor& a = *graph.constant(left);
    const Tensor& b = *graph.constant(right);
    if (graph.type(left) != graph.type(right)) return false;
    return is_compared_by_content(a) ? std::ranges::equal(bytes_of(a), bytes_of(b)) : a.data() == b.data();
  };
  std::unordered_set<ir::ValueId, decltype(hash), decltype(equal)> seen(0, hash, equal);
  for (ir::ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.constant(id) == nullptr) continue;
    if (const auto [first, is_new] = seen.insert(id); !is_new) aliases.replace(id, *first);
  }
}

bool same(const ir::Map& a, const ir::Map& b) { return a.body == b.body && a.reduced == b.reduced; }
bool same(const ir::Concat& a, const ir::Concat& b) { return a.axis == b.axis; }
bool same(const ir::Anchor& a, const ir::Anchor& b) { return a.has_bias == b.has_bias && a.epilogue == b.epilogue; }
bool same(const ir::Conv& a, const ir::Conv& b) {
  return same(static_cast<const ir::Anchor&>(a), b) && a.strides == b.strides && a.dilations == b.dilations &&
         a.pads == b.pads && a.groups == b.groups && a.transposed == b.transposed;
}
bool same(const ir::PrefixScan& a, const ir::PrefixScan& b) { return a.combiner == b.combiner; }
bool same(const ir::Scatter& a, const ir::Scatter& b) { return a.combiner == b.combiner; }
bool same(const ir::Sort& a, const ir::Sort& b) { return a.descending == b.descending; }
bool same(const ir::Require& a, const ir::Require& b) { return a.condition == b.condition; }

// Primitives for which there is no `same` are never merged.
bool is_same_primitive(const ir::Primitive& left, const ir::Primitive& right) {
  const auto compare = [&]<class P>(const P& a) {
    if constexpr (requires { same(a, a); }) return same(a, std::get<P>(right));
    return false;
  };
  return left.index() == right.index() && std::visit(compare, left);
}

std::uint64_t hash_of(const ir::Graph& graph, const ir::Node& node) {
  std::uint64_t hash = node.primitive.index();
  for (const ir::ValueId input : node.inputs) hash = hash_combine(hash, static_cast<std::uint64_t>(input));
  for (const ir::ValueId output : node.outputs) {
    for (const ir::Expr& size : graph.shape(output)) hash = hash_combine(hash, size.hash());
  }
  if (const ir::Body* body = node.body()) {
    for (const ir::Instruction& instruction : body->instructions) hash = hash_combine(hash, ir::hash_of(instruction));
  }
  const auto* require = node.as<ir::Require>();
  return require != nullptr ? hash_combine(hash, require->condition.hash()) : hash;
}

bool only_copies(const ir::Graph& graph, const ir::Node& node) {
  const ir::Instruction* load = movement_of(graph, node);
  if (load == nullptr || node.inputs.size() != 1) return false;
  const ir::Shape& shape = graph.shape(node.outputs[0]);
  return graph.shape(node.inputs[0]) == shape && load->index == ir::coords_of(shape);
}

}  // namespace

void merge_equal_nodes(ir::Graph& graph) {
  Aliases aliases;
  merge_constants(graph, aliases);
  const auto hash = [&](std::size_t position) { return hash_of(graph, graph.nodes[position]); };
  const auto equal = [&](std::size_t left, std::size_t right) {
    const ir::Node& a = graph.nodes[left];
    const ir::Node& b = graph.nodes[right];
    const auto type = [&](ir::ValueId id) -> const ir::Type& { return graph.type(id); };
    return a.inputs == b.inputs && is_same_primitive(a.primitive, b.primitive) &&
           std::ranges::equal(a.outputs, b.outputs, {}, type, type);
  };
  std::unordered_set<std::size_t, decltype(hash), decltype(equal)> seen(0, hash, equal);

  for (ir::Node& next : std::exchange(graph.nodes, {})) {
    aliases.apply(next.inputs);
    for (ir::Graph* region : next.regions()) merge_equal_nodes(*region);
    if (only_copies(graph, next)) {
      ir::ValueInfo& source = graph.values[static_cast<std::size_t>(next.inputs[0])];
      const ir::ValueInfo& copy = graph.values[static_cast<std::size_t>(next.outputs[0])];
      if (source.name.empty()) std::tie(source.name, source.quantization) = std::tie(copy.name, copy.quantization);
      aliases.replace(next.outputs[0], next.inputs[0]);
      continue;
    }
    const ir::Node& node = graph.nodes.emplace_back(std::move(next));
    if (!is_same_primitive(node.primitive, node.primitive)) continue;
    const auto [first, is_new] = seen.insert(graph.nodes.size() - 1);
    if (is_new) continue;
    if (!node.outputs.empty()) aliases.replace(node.outputs[0], graph.nodes[*first].outputs[0]);
    graph.nodes.pop_back();
  }
  aliases.apply(graph.outputs);
}

}  // namespace smelt::passes
