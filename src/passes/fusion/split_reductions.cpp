#include "passes/fusion/split_reductions.hpp"

#include <algorithm>
#include <cmath>

#include "ir/analysis.hpp"
#include "passes/analysis/indices.hpp"
#include "passes/fusion/split_norms.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

// Less than this is over before another kernel could start.
constexpr std::int64_t kShortestRow = 1 << 13;
// A block of a pool takes a run of channels, so there are far fewer blocks than rows.
constexpr std::int64_t kShortestPool = 1 << 11;
constexpr std::int64_t kChannelsOfBlock = 4;
constexpr std::int64_t kFewestTerms = 1 << 17;
constexpr std::int64_t kShortestPart = 1 << 8;

class Splitter {
 public:
  Splitter(ir::Builder& builder, const ir::Node& node)
      : builder_(builder),
        body_(*node.body()),
        operands_(node.inputs),
        type_(builder.graph().type(node.outputs.front())),
        reduced_(node.as<ir::Map>()->reduced) {}

  // The output's shape, with 1 on the axes that no reduction depends on. Nothing unless all are over floats.
  std::optional<ir::Shape> rows() const {
    const auto reduces_integers = [](const ir::Instruction& x) { return ir::is_reduction(x.op) && !is_float(x.type); };
    if (std::ranges::any_of(body_.instructions, reduces_integers)) return std::nullopt;
    const std::uint64_t mask = row_mask(body_, type_.rank());
    ir::Shape shape = type_.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if ((mask >> axis & 1U) == 0) shape[axis] = 1;
    }
    return shape;
  }

  ValueId split(const ir::Shape& rows, std::size_t axis, const Expr& part_length) {
    for (int id = 0; id <= body_.result(); ++id) {
      if (!ir::is_reduction(body_[id].op)) continue;
      const Op op = body_[id].op;
      const ValueId parts = reduce_parts(id, rows, axis, part_length);
      operands_.push_back(builder_.reduce(body_[id].type, rows, {builder_.shape(parts).back()},
                                          [&](ir::BodyBuilder& b, Index at, const Index& part) {
                                            at.push_back(part.front());
                                            return apply(op, b.load(parts, at));
                                          }));
      body_.instructions[static_cast<std::size_t>(id)] = {.op = Op::Load,
                                                          .type = body_[id].type,
                                                          .index = ir::coords_of(rows),
                                                          .operand = static_cast<int>(operands_.size()) - 1};
    }
    return builder_.map(type_.dtype, type_.shape, [&](ir::BodyBuilder& b, Index at) {
      at.resize(at.size() + reduced_.size());
      return b.splice(body_, operands_, at);
    });
  }

 private:
  ValueId reduce_parts(int id, ir::Shape shape, std::size_t axis, const Expr& part_length) {
    const ir::Instruction reduction = body_[id];
    ir::Body term = body_;
    term.instructions.resize(static_cast<std::size_t>(reduction.args.front()) + 1);
    ir::Shape part = reduced_;
    part[axis] = part_length;
    shape.push_back(ir::ceil_div(reduced_[axis], part_length));
    return builder_.reduce(reduction.type, shape, part, [&](ir::BodyBuilder& b, Index at, Index within) {
      within[axis] += at.back() * part_length;
      at.pop_back();
      at.insert(at.end(), within.begin(), within.end());
      const Scalar inside = b.in_range(within[axis], reduced_[axis]);
      const Scalar value = b.splice(term, operands_, at, inside);
      const double nothing = reduction.op == Op::ReduceMin    ? HUGE_VAL
                             : reduction.op == Op::ReduceMax  ? -HUGE_VAL
                             : reduction.op == Op::ReduceProd ? 1
                                                              : 0;
      return apply(reduction.op, select(inside, value, like(value, nothing)));
    });
  }

  ir::Builder& builder_;
  ir::Body body_;
  std::vector<ValueId> operands_;
  ir::Type type_;
  ir::Shape reduced_;
};

}  // namespace

void split_reductions(ir::Graph& graph, std::int64_t workers) {
  const auto likely = [&](const Expr& size) { return graph.likely(size); };
  const std::set<ValueId> norms = find_norms_to_split(graph);
  rewrite(graph, [&](ir::Builder& builder, const auto&, const ir::Node& node) -> std::optional<ValueId> {
    const auto* map = node.as<ir::Map>();
    const std::int64_t length = map != nullptr ? likely(ir::product(map->reduced)) : 0;
    if (length < kShortestPool || norms.contains(node.outputs.front())) return std::nullopt;
    Splitter splitter(builder, node);
    const std::optional<ir::Shape> rows = splitter.rows();
    const std::int64_t row_count = rows ? likely(ir::product(*rows)) : 0;
    const bool is_pool = map->reduced.size() > 1 && rows == graph.shape(node.outputs.front());
    if (row_count * length < kFewestTerms || (!is_pool && length < kShortestRow) ||
        row_count > workers * (is_pool ? kChannelsOfBlock : 1))
      return std::nullopt;
    const auto longest = std::ranges::max_element(map->reduced, {}, likely);
    const std::int64_t parts = std::min(length / kShortestPart, workers * (row_count > 1 ? 1 : 4));
    // Whole vectors, unless there are few elements to share out.
    const std::int64_t each = (likely(*longest) + parts - 1) / parts;
    return splitter.split(*rows, static_cast<std::size_t>(longest - map->reduced.begin()),
                          each < 8 ? each : (each + 7) / 8 * 8);
  });
}

void split_pools_into_bands(ir::Graph& graph, const BandRule& lines_of_band) {
  const ir::UseIndex uses(graph);
  rewrite(
      graph,
      [&](ir::Builder& builder, const std::vector<ir::Node>& nodes, const ir::Node& node) -> std::optional<ValueId> {
        const auto* map = node.as<ir::Map>();
        if (map == nullptr || map->reduced.size() != 2 || node.inputs.size() != 1 || uses.producer(node.inputs[0]) < 0)
          return std::nullopt;
        const ir::Node& conv = nodes[static_cast<std::size_t>(uses.producer(node.inputs[0]))];
        const ir::Shape& images = graph.shape(node.inputs[0]);
        const ir::Shape result = graph.shape(node.outputs.front());
        Splitter splitter(builder, node);
        if (conv.as<ir::Conv>() == nullptr || !ir::static_dims(map->reduced) ||
            map->reduced != ir::Shape(images.begin() + 2, images.end()) || splitter.rows() != result)
          return std::nullopt;
        const std::optional<std::int64_t> lines = lines_of_band(graph, conv);
        return lines ? std::optional(splitter.split(result, 0, *lines)) : std::nullopt;
      });
}

}  // namespace smelt::passes
