#include "passes/conv/scale_weights.hpp"

#include "ir/analysis.hpp"
#include "passes/origins.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Node;
using ir::ValueId;

constexpr std::int64_t kPixelsForEachWeight = 8;

struct Scaling {
  ValueId image;
  ValueId scales;
};

std::optional<Scaling> as_scaling(const ir::Graph& graph, const Node& map) {
  if (map.as<ir::Map>() == nullptr || map.inputs.size() != 2 || map.body()->result() != 2 ||
      (*map.body())[2].op != ir::Op::Mul)
    return std::nullopt;
  const ir::Type& type = graph.type(map.outputs.front());
  ir::Type of_channels{DType::F32, ir::Shape(type.shape.size(), 1)};
  of_channels.shape[1] = type.shape[1];
  const auto whole = [&](int id, const ir::Type& wanted) -> std::optional<ValueId> {
    const ir::Instruction& load = (*map.body())[id];
    if (load.op != ir::Op::Load || !load.args.empty() || load.index != ir::coords_of(wanted.shape)) return std::nullopt;
    const ValueId value = map.inputs[static_cast<std::size_t>(load.operand)];
    return graph.type(value) == wanted ? std::optional(value) : std::nullopt;
  };
  for (const int id : {0, 1}) {
    const auto image = whole(id, type);
    const auto scales = whole(1 - id, of_channels);
    if (image && scales) return Scaling{*image, *scales};
  }
  return std::nullopt;
}

}  // namespace

void scale_weights(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) -> std::optional<ValueId> {
    const auto* conv = node.as<ir::Conv>();
    if (conv == nullptr || conv->transposed || conv->groups != 1 || uses.producer(node.inputs[0]) < 0 ||
        uses.sole_user(node.inputs[0]) < 0 || std::ranges::count(node.inputs, node.inputs[0]) > 1 ||
        graph.dtype(node.inputs[1]) != DType::F32) {
      return std::nullopt;
    }
    const ir::Shape image = graph.shape(node.inputs[0]);
    const ir::Shape filter = graph.shape(node.inputs[1]);
    const Node& map = nodes[static_cast<std::size_t>(uses.producer(node.inputs[0]))];
    const std::optional<Scaling> scaling = as_scaling(graph, map);
    // Padding would meet a scale that is not finite.
    if (!scaling || image[0] != 1 || ir::product(filter) != filter[0] * filter[1] ||
        graph.shape(node.outputs.front()).back() != image.back() ||
        ir::product(graph.shape(node.outputs.front())) * image[1] != ir::product(image) * filter[0] ||
        graph.likely(ir::product(image)) < kPixelsForEachWeight * graph.likely(ir::product(filter))) {
      return std::nullopt;
    }
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = scaling->image;
    inputs[1] = builder.map(DType::F32, filter, [&](ir::BodyBuilder& b, const ir::Index& at) {
      ir::Index channel(at.size());
      channel[1] = at[1];
      return b.load(node.inputs[1], at) * b.load(scaling->scales, channel);
    });
    const ValueId result = builder.add(node.primitive, inputs, ir::Type(graph.type(node.outputs.front())));
    add_origins(graph.nodes.back(), map);
    return result;
  });
}

}  // namespace smelt::passes
