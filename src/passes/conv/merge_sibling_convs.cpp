#include "passes/conv/merge_sibling_convs.hpp"

#include <algorithm>
#include <map>

#include "ir/analysis.hpp"
#include "passes/conv/merge_summed_convs.hpp"
#include "passes/origins.hpp"
#include "passes/precision/narrow_weights.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

// Slices at multiples of this stay aligned for every kernel.
constexpr std::int64_t kChannelAlignment = 16;
// A wider convolution takes several tiles, each of which reads the input for itself.
constexpr std::int64_t kMostChannels = 192;

std::int64_t channels_of(const ir::Graph& graph, const Node& conv) {
  return graph.shape(conv.outputs.front())[1].constant();
}

// Only a convolution reads a slice at no cost, and only a result of its own can be written into a join.
bool can_be_merged(const ir::Graph& graph, std::span<const Node> nodes, const ir::UseIndex& uses, const Node& node) {
  if (!has_plain_filter(graph, node)) return false;
  const auto* conv = node.as<ir::Conv>();
  const ValueId result = node.outputs.front();
  const auto convolves_it = [&](int user) {
    const Node& reader = nodes[static_cast<std::size_t>(user)];
    return reader.as<ir::Conv>() != nullptr && reader.inputs.front() == result;
  };
  return std::ssize(node.inputs) == conv->own_input_count() && conv->epilogue.messages.empty() &&
         std::ranges::all_of(conv->epilogue.instructions, [](const ir::Instruction& x) { return x.index.empty(); }) &&
         channels_of(graph, node) > 0 && channels_of(graph, node) % kChannelAlignment == 0 && !uses.is_output(result) &&
         std::ranges::all_of(uses.users(result), convolves_it);
}

bool are_alike(const ir::Graph& graph, const Node& a, const Node& b) {
  const auto& x = std::get<ir::Conv>(a.primitive);
  const auto& y = std::get<ir::Conv>(b.primitive);
  ir::Type result = graph.type(b.outputs.front());
  result.shape[1] = channels_of(graph, a);
  ir::Shape filter = graph.shape(b.inputs[1]);
  filter[0] = channels_of(graph, a);
  return a.inputs[0] == b.inputs[0] && result == graph.type(a.outputs.front()) && filter == graph.shape(a.inputs[1]) &&
         std::tie(x.strides, x.dilations, x.pads, x.has_bias, x.epilogue) ==
             std::tie(y.strides, y.dilations, y.pads, y.has_bias, y.epilogue);
}

ValueId merge(ir::Builder& builder, std::span<const Node* const> siblings, std::int64_t channels) {
  ir::Graph& graph = builder.graph();
  Node node = *siblings.front();
  for (std::size_t slot = 1; slot < node.inputs.size(); ++slot) {
    Dims shape = graph.constant(node.inputs[slot])->shape();
    shape[0] = channels;
    Tensor joined(DType::F32, shape);
    auto to = joined.elements<float>().begin();
    for (const Node* sibling : siblings) {
      const Tensor own = widened_constant(graph, sibling->inputs[slot]);
      to = std::ranges::copy(own.elements<const float>(), to).out;
    }
    node.inputs[slot] = builder.constant(joined);
  }
  ir::Type type = graph.type(node.outputs.front());
  type.shape[1] = channels;
  const ValueId merged = builder.add(node.primitive, node.inputs, type);
  for (const Node* sibling : siblings) add_origins(graph.nodes.back(), *sibling);
  return merged;
}

}  // namespace

void merge_sibling_convs(ir::Graph& graph, const std::function<bool(const Node&)>& wanted) {
  const ir::UseIndex uses(graph);
  std::map<ValueId, std::pair<ValueId, std::int64_t>> slices;  // each result's merged tensor and first channel
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) -> std::optional<ValueId> {
    const auto is_free = [&](const Node& conv) {
      return can_be_merged(graph, nodes, uses, conv) && !slices.contains(conv.outputs.front()) && wanted(conv);
    };
    if (is_free(node)) {
      std::vector<const Node*> siblings{&node};
      std::int64_t channels = channels_of(graph, node);
      for (const int user : uses.users(node.inputs[0])) {
        const Node& other = nodes[static_cast<std::size_t>(user)];
        if (&other <= siblings.back() || !is_free(other) || !are_alike(graph, node, other) ||
            channels + channels_of(graph, other) > kMostChannels)
          continue;
        siblings.push_back(&other);
        channels += channels_of(graph, other);
      }
      if (siblings.size() < 2) return std::nullopt;
      const ValueId merged = merge(builder, siblings, channels);
      std::int64_t first = 0;
      for (const Node* sibling : siblings) {
        slices[sibling->outputs.front()] = {merged, first};
        first += channels_of(graph, *sibling);
      }
    }
    const auto slice = node.outputs.empty() ? slices.end() : slices.find(node.outputs.front());
    if (slice == slices.end()) return std::nullopt;
    return builder.slice(slice->second.first, 1, slice->second.second, channels_of(graph, node));
  });
}

}  // namespace smelt::passes
