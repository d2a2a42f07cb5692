#include "passes/fusion/order_rows.hpp"

#include <algorithm>

#include "ir/analysis.hpp"
#include "passes/analysis/indices.hpp"
#include "passes/analysis/invert.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Index;
using ir::Node;
using ir::Shape;
using ir::ValueId;

// The inverse of an index that moves whole rows, unless it only reshapes.
std::optional<Index> undo_row_order(const Index& index, const Shape& reader, const Shape& source) {
  const Index at = ir::coords_of(reader);
  if (reader.size() < 2 || source.size() < 2 || reader.back() != source.back() || index.back() != at.back() ||
      ir::flatten(index, source) == ir::flatten(at, reader)) {
    return std::nullopt;
  }
  std::optional<Index> inverse = invert(index, reader, source);
  return inverse && inverse->back() == ir::coords_of(source).back() ? inverse : std::nullopt;
}

class RowOrderer {
 public:
  RowOrderer(ir::Builder& builder, const std::vector<Node>& nodes, const ir::UseIndex& uses)
      : builder_(builder), graph_(builder.graph()), nodes_(nodes), uses_(uses) {}

  // A product of reordered rows whose result is only viewed.
  std::optional<ValueId> reorder_after(const Node& product) {
    const Node* movement = moved_factor(product);
    const ValueId result = product.outputs.front();
    if (movement == nullptr || uses_.is_output(result)) return std::nullopt;
    Index index = (*movement->body())[0].index;
    Shape shape = graph_.shape(movement->inputs.front());
    if (!undo_row_order(index, graph_.shape(product.inputs[0]), shape)) return std::nullopt;
    const Shape old_shape = graph_.shape(result);
    shape.back() = old_shape.back();
    index.back() = ir::coords_of(old_shape).back();
    for (const int position : uses_.users(result)) {
      const Node& user = nodes_[static_cast<std::size_t>(position)];
      const ir::Instruction* load = ir::movement_of(graph_, user);
      if (load == nullptr || !has_strides(at_coords(index, load->index), shape, graph_.shape(user.outputs.front())))
        return std::nullopt;
    }
    return builder_.move(multiply(product, movement->inputs.front(), shape), old_shape,
                         [&](const Index&) { return index; });
  }

  // A Map that reorders the rows of a product of an attention's result.
  std::optional<ValueId> reorder_before(const Node& map) {
    const ir::Type type = graph_.type(map.outputs.front());
    for (const ir::Instruction& load : map.body()->instructions) {
      if (load.op != ir::Op::Load || !ir::dependencies_of(load).empty()) continue;
      const ValueId value = map.inputs[static_cast<std::size_t>(load.operand)];
      const Node* product = uses_.sole_user(value) >= 0 ? producer(value) : nullptr;
      const Node* movement = product != nullptr ? moved_factor(*product) : nullptr;
      const Node* attention = movement != nullptr ? producer(movement->inputs.front()) : nullptr;
      if (attention == nullptr || attention->as<ir::Attention>() == nullptr ||
          !undo_row_order(load.index, type.shape, graph_.shape(value)))
        continue;
      Shape shape = type.shape;
      shape.back() = graph_.shape(product->inputs[0]).back();
      Index rows = load.index;
      rows.back() = ir::coords_of(shape).back();
      const Index index = at_coords((*movement->body())[0].index, rows);
      const Shape heads = graph_.shape(movement->inputs.front());
      const std::optional<Index> inverse = invert(index, shape, heads);
      if (!inverse || !has_strides(*inverse, shape, heads)) continue;
      const ValueId ordered = multiply(
          *product, builder_.move(movement->inputs.front(), shape, [&](const Index&) { return index; }), type.shape);
      builder_.set_origins(map.origins);
      return builder_.map(type.dtype, type.shape, [&](ir::BodyBuilder& b, const Index& at) {
        return b.splice(*map.body(), map.inputs, at, std::nullopt,
                        [&](ValueId read, const Index& place, std::optional<ir::Scalar> guard) {
                          return read == value && place == load.index ? std::optional(b.load(ordered, at, guard))
                                                                      : std::nullopt;
                        });
      });
    }
    return std::nullopt;
  }

 private:
  const Node* producer(ValueId value) const {
    return uses_.producer(value) < 0 ? nullptr : &nodes_[static_cast<std::size_t>(uses_.producer(value))];
  }

  const Node* moved_factor(const Node& product) const {
    if (product.as<ir::MatMul>() == nullptr || graph_.type(product.inputs[1]).rank() != 2 || !product.body()->empty())
      return nullptr;
    const Node* movement = producer(product.inputs[0]);
    return movement != nullptr && ir::movement_of(graph_, *movement) != nullptr ? movement : nullptr;
  }

  ValueId multiply(const Node& product, ValueId factor, const Shape& shape) {
    std::vector<ValueId> inputs = product.inputs;
    inputs[0] = factor;
    builder_.set_origins(product.origins);
    return builder_.add(product.primitive, inputs, {graph_.dtype(product.outputs.front()), shape});
  }

  ir::Builder& builder_;
  const ir::Graph& graph_;
  const std::vector<Node>& nodes_;
  const ir::UseIndex& uses_;
};

}  // namespace

void order_rows(ir::Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.as<ir::Attention>() != nullptr; })) return;
  const ir::UseIndex uses(graph);
  rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) {
    RowOrderer orderer(builder, nodes, uses);
    const bool is_elementwise = node.as<ir::Map>() != nullptr && node.as<ir::Map>()->reduced.empty();
    return is_elementwise ? orderer.reorder_before(node) : orderer.reorder_after(node);
  });
  inline_maps(graph, Inlining::Movement);
}

}  // namespace smelt::passes
