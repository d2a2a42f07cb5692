#include "passes/fusion/skip_unread_rows.hpp"

#include <algorithm>
#include <ranges>

#include "passes/canonical/recognise_caches.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;

// For each axis, the one place that is wanted, or nothing for all of them.
using Places = std::vector<std::optional<Expr>>;

bool has_any(const Places& places) {
  return std::ranges::any_of(places, [](const std::optional<Expr>& place) { return place.has_value(); });
}

// Whether `at` is the same for a whole run, and lies on the axis unless that is empty.
bool is_one_place(const Expr& at, const Expr& extent) {
  if (at.coord_mask() != 0 || at.has_refs() || extent.bounds().high <= 1) return false;
  return at == 0 || at == extent - 1 || (at.bounds().low >= 0 && (extent - at).bounds().low > 0);
}

Index at_places(Index at, const Places& places) {
  for (std::size_t axis = 0; axis < places.size(); ++axis) at[axis] = places[axis].value_or(at[axis]);
  return at;
}

// An axis that may be empty must stay so, as there is then nothing to read.
ir::Shape cut(ir::Shape shape, const Places& places) {
  for (std::size_t axis = 0; axis < places.size(); ++axis)
    shape[axis] = places[axis] ? min(shape[axis], 1) : shape[axis];
  return shape;
}

bool has_weights(const ir::Graph& graph, const ir::Node& node) {
  const auto* product = node.as<ir::MatMul>();
  return product != nullptr && product->epilogue.empty() && graph.type(node.inputs[1]).rank() == 2;
}

// For each value, the places that its node need compute.
class Demand {
 public:
  explicit Demand(const ir::Graph& graph) : graph_(graph), wanted_(graph.values.size()) {
    for (const ir::ValueId output : graph.outputs) want_all(output);
    for (const ir::Node& node : graph.nodes | std::views::reverse) {
      const auto* map = node.as<ir::Map>();
      if (map != nullptr) {
        pass_through_map(node, *map);
      } else if (has_weights(graph, node)) {
        pass_through_product(node);
      } else {
        for (const auto* values : {&node.inputs, &node.outputs}) {
          for (const ir::ValueId value : *values) want_all(value);
        }
      }
    }
  }

  Places of(ir::ValueId value) const {
    return wanted_[static_cast<std::size_t>(value)].value_or(Places(graph_.shape(value).size()));
  }

 private:
  void want(ir::ValueId value, const Index& at) {
    Places places;
    for (std::size_t axis = 0; axis < at.size(); ++axis)
      places.push_back(is_one_place(at[axis], graph_.shape(value)[axis]) ? std::optional(at[axis]) : std::nullopt);
    std::optional<Places>& wanted = wanted_[static_cast<std::size_t>(value)];
    for (std::size_t axis = 0; wanted && axis < at.size(); ++axis) {
      if ((*wanted)[axis] != places[axis]) places[axis].reset();
    }
    wanted = std::move(places);
  }

  void want_all(ir::ValueId value) { wanted_[static_cast<std::size_t>(value)] = Places(graph_.shape(value).size()); }

  void pass_through_map(const ir::Node& node, const ir::Map& map) {
    const ir::ValueId result = node.outputs.front();
    // A check must still fail for what nothing reads.
    if (!map.body.messages.empty() || map.role != ir::Map::Role::Plain) want_all(result);
    ir::Shape extents = graph_.shape(result);
    extents.insert(extents.end(), map.reduced.begin(), map.reduced.end());
    const Index coords = at_places(ir::coords_of(extents), of(result));
    for (const ir::Instruction& load : map.body.instructions) {
      if (load.op != ir::Op::Load) continue;
      Index at = load.index;
      for (Expr& place : at) place = ir::substitute_coords(place, coords);
      want(node.inputs[static_cast<std::size_t>(load.operand)], at);
    }
  }

  void pass_through_product(const ir::Node& node) {
    Places rows = of(node.outputs.front());
    rows.back().reset();
    want(node.inputs.front(), at_places(ir::coords_of(graph_.shape(node.inputs.front())), rows));
    for (const ir::ValueId input : std::span(node.inputs).subspan(1)) want_all(input);
    wanted_[static_cast<std::size_t>(node.outputs.front())] = std::move(rows);
  }

  const ir::Graph& graph_;
  std::vector<std::optional<Places>> wanted_;
};

ir::ValueId compute_at(ir::Builder& builder, const ir::Node& node, const Places& places) {
  const ir::Type type{builder.dtype(node.outputs.front()), cut(builder.shape(node.outputs.front()), places)};
  if (const auto* map = node.as<ir::Map>()) {
    return builder.reduce(type.dtype, type.shape, map->reduced,
                          [&](ir::BodyBuilder& b, Index at, const Index& reduced) {
                            at.insert(at.end(), reduced.begin(), reduced.end());
                            return b.splice(map->body, node.inputs, at_places(at, places));
                          });
  }
  std::vector<ir::ValueId> inputs = node.inputs;
  inputs.front() = builder.move(inputs.front(), cut(builder.shape(inputs.front()), places),
                                [&](const Index& at) { return at_places(at, places); });
  return builder.add(node.primitive, inputs, type);
}

}  // namespace

void skip_unread_rows(ir::Graph& graph) {
  // A decoder's step has one row anyway, and its kernels would fuse less.
  if (has_cache(graph)) return;
  const Demand demand(graph);
  const auto is_cut = [&](const ir::Node& node) {
    return node.outputs.size() == 1 && has_any(demand.of(node.outputs.front()));
  };
  // Maps alone are left to fusion.
  if (std::ranges::none_of(graph.nodes, [&](const ir::Node& node) { return has_weights(graph, node) && is_cut(node); }))
    return;
  rewrite(graph, [&](ir::Builder& builder, const auto&, const ir::Node& node) -> std::optional<ir::ValueId> {
    if (!is_cut(node)) return std::nullopt;
    const ir::ValueId result = node.outputs.front();
    const Places places = demand.of(result);
    // Its other places no longer hold the model's tensor.
    graph.values[static_cast<std::size_t>(result)].name.clear();
    return builder.move(compute_at(builder, node, places), builder.shape(result), [&](Index at) {
      for (std::size_t axis = 0; axis < at.size(); ++axis) at[axis] = places[axis] ? 0 : at[axis];
      return at;
    });
  });
  inline_maps(graph, Inlining::Movement);
}

}  // namespace smelt::passes
