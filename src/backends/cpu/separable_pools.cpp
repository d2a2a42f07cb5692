#include "backends/cpu/separable_pools.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/formula.hpp"
#include "passes/rewrite.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Op;

// Smaller windows do not repay storing the lines' totals.
constexpr std::int64_t kShortestSide = 5;

// The padding takes no part in the reduction.
ir::Scalar term_at(ir::BodyBuilder& b, const ir::Graph& graph, Op reduction, ir::ValueId image, const ir::Index& at) {
  const ir::Scalar is_inside = b.inside(at, graph.shape(image));
  const ir::Scalar element = b.load(image, at, is_inside);
  return reduction == Op::ReduceSum ? element : select(is_inside, element, like(element, -HUGE_VAL));
}

}  // namespace

void separate_pools(ir::Graph& graph) {
  passes::rewrite(graph, [&](ir::Builder& builder, const std::vector<ir::Node>&, const ir::Node& node) {
    const std::optional<ir::ValueId> unchanged;
    const auto* map = node.as<ir::Map>();
    const auto is_long = [](const ir::Expr& side) { return side.is_constant() && side.constant() >= kShortestSide; };
    if (map == nullptr || node.inputs.size() != 1 || map->reduced.size() != 2 ||
        !std::ranges::all_of(map->reduced, is_long) || builder.dtype(node.inputs[0]) != DType::F32 ||
        builder.rank(node.inputs[0]) != 4 || builder.rank(node.outputs[0]) != 4 ||
        std::ranges::count_if(map->body.instructions, ir::is_reduction, &ir::Instruction::op) != 1) {
      return unchanged;
    }
    const ir::Body& body = map->body;
    const auto fold = std::ranges::find_if(body.instructions, ir::is_reduction, &ir::Instruction::op);
    const auto load = std::ranges::find(body.instructions, Op::Load, &ir::Instruction::op);
    if ((fold->op != Op::ReduceSum && fold->op != Op::ReduceMax) || load == body.instructions.end()) return unchanged;
    const ir::ValueId image = node.inputs[0];
    const ir::Shape shape = builder.shape(node.outputs[0]);
    ir::Index own = ir::coords_of(shape);
    std::ranges::copy(ir::coords_of(map->reduced, 4), std::back_inserter(own));
    const ir::Index& read = load->index;
    const ir::Expr top = read[2] - own[2] - own[4];
    const ir::Expr left = read[3] - own[3] - own[5];
    if (read[0] != own[0] || read[1] != own[1] || !top.is_constant() || !left.is_constant() || shape[2] == 1)
      return unchanged;
    ir::BodyBuilder plain(graph);
    const bool is_plain = (fold->args[0] == load - body.instructions.begin() && load->args.empty()) ||
                          part_of(graph, {body, node.inputs}, fold->args[0], own).body ==
                              plain.finish(term_at(plain, graph, fold->op, image, read)).body;
    if (!is_plain) return unchanged;
    const ir::ValueId lines = builder.reduce(
        DType::F32, {shape[0], shape[1], builder.shape(image)[2], shape[3]}, {map->reduced[1]},
        [&](ir::BodyBuilder& b, const ir::Index& at, const ir::Index& tap) {
          return apply(fold->op, term_at(b, graph, fold->op, image, {at[0], at[1], at[2], at[3] + tap[0] + left}));
        });
    const auto element = [&](ir::BodyBuilder& b, const ir::Index& at, const ir::Index& tap) {
      const ir::Scalar total =
          apply(fold->op, term_at(b, graph, fold->op, lines, {at[0], at[1], at[2] + tap[0] + top, at[3]}));
      return with_total(b, node, at, total);
    };
    return std::optional(builder.reduce(builder.dtype(node.outputs[0]), shape, {map->reduced[0]}, element));
  });
}

}  // namespace smelt::backends::cpu
