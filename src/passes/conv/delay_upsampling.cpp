#include "passes/conv/delay_upsampling.hpp"

#include <algorithm>

#include "ir/analysis.hpp"
#include "passes/conv/fold_upsampling.hpp"
#include "passes/conv/merge_summed_convs.hpp"
#include "passes/origins.hpp"
#include "passes/precision/narrow_weights.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

struct Filters {
  Tensor taken;
  Tensor rest;
};

Filters take_channels(const Tensor& filter, std::int64_t first, std::int64_t count) {
  Dims taken = filter.shape();
  Dims rest = filter.shape();
  taken[1] = count;
  rest[1] -= count;
  Filters parts{Tensor(DType::F32, taken), Tensor(DType::F32, rest)};
  auto to_taken = parts.taken.elements<float>().begin();
  auto to_rest = parts.rest.elements<float>().begin();
  std::int64_t position = 0;
  for (const float weight : filter.elements<const float>()) {
    const std::int64_t channel = position++ % filter.shape()[1];
    *(channel >= first && channel < first + count ? to_taken : to_rest)++ = weight;
  }
  return parts;
}

// `pieces` are what the convolution's input joins, and `upsampling` makes the one at `place`.
ValueId convolve_first(ir::Builder& builder, const Node& node, std::vector<ValueId> pieces, std::size_t place,
                       const Node& upsampling, const Dims& repeats) {
  ir::Graph& graph = builder.graph();
  const ir::Type type = graph.type(node.outputs.front());
  std::int64_t first = 0;
  for (const ValueId piece : std::span(pieces).first(place)) first += graph.shape(piece)[1].constant();
  const ValueId source = upsampling.inputs.front();
  const auto [taken, rest] =
      take_channels(widened_constant(graph, node.inputs[1]), first, graph.shape(source)[1].constant());
  pieces.erase(pieces.begin() + static_cast<std::ptrdiff_t>(place));

  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = source;
  inputs[1] = constant_like(builder, node.inputs[1], taken);
  ir::Shape small = builder.shape(source);
  small[1] = type.shape[1];
  const ValueId term = builder.add(node.primitive, inputs, {DType::F32, small});
  add_origins(graph.nodes.back(), upsampling);
  std::optional<ValueId> other_term;
  if (!pieces.empty()) {
    ir::Conv conv = *node.as<ir::Conv>();
    conv.has_bias = false;
    const ValueId joined = pieces.size() == 1 ? pieces.front() : builder.concat(pieces, 1);
    other_term = builder.add(conv, {joined, constant_like(builder, node.inputs[1], rest)}, type);
  }
  return builder.map(DType::F32, type.shape, [&](ir::BodyBuilder& b, const ir::Index& at) {
    ir::Index pixel = at;
    for (std::size_t axis = 0; axis < repeats.size(); ++axis) pixel[axis + 2] = at[axis + 2] / repeats[axis];
    return other_term ? b.load(*other_term, at) + b.load(term, pixel) : b.load(term, pixel);
  });
}

}  // namespace

void delay_upsampling(ir::Graph& graph, const std::function<bool(const Node&, const ir::Shape&)>& wanted) {
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) -> std::optional<ValueId> {
    const auto sole_maker = [&](ValueId value) {
      const bool has_one = uses.producer(value) >= 0 && uses.sole_user(value) >= 0;
      return has_one ? &nodes[static_cast<std::size_t>(uses.producer(value))] : nullptr;
    };
    if (!is_pointwise(graph, node) || element_count(node.as<ir::Conv>()->strides) != 1) return std::nullopt;
    const Node* maker = sole_maker(node.inputs[0]);
    const auto* concat = maker != nullptr ? maker->as<ir::Concat>() : nullptr;
    const std::vector<ValueId> pieces =
        concat != nullptr && concat->axis == 1 ? maker->inputs : std::vector{node.inputs[0]};
    const auto fills_vectors = [&](ValueId piece) {
      const std::int64_t channels = graph.shape(piece)[1].as_constant().value_or(0);
      return channels > 0 && channels % 8 == 0 && std::ranges::count(pieces, piece) == 1;
    };
    if (!std::ranges::all_of(pieces, fills_vectors)) return std::nullopt;
    for (std::size_t place = 0; place < pieces.size(); ++place) {
      const Node* upsampling = sole_maker(pieces[place]);
      const std::optional<Dims> repeats = upsampling != nullptr ? repeats_of(graph, *upsampling) : std::nullopt;
      const ir::Shape shape = graph.shape(pieces[place]);
      // The results that are repeated should be no larger than the pixels were.
      if (repeats && graph.shape(node.outputs.front())[1].constant() <= shape[1].constant() && wanted(node, shape))
        return convolve_first(builder, node, pieces, place, *upsampling, *repeats);
    }
    return std::nullopt;
  });
}

}  // namespace smelt::passes
