#include "backends/cuda/fusion/row_norm.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/fusion/tiled_products.hpp"
#include "ir/pattern.hpp"

namespace smelt::backends::cuda {

using ir::Op;
using ir::Scalar;

std::optional<RowNorm> RowNorm::of(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || node.outputs.size() != 1 || map->reduced.size() != 1 || !map->body.messages.empty())
    return std::nullopt;
  const ir::Type& type = graph.type(node.outputs.front());
  const std::int64_t length = map->reduced.front().as_constant().value_or(0);
  if (!is_half_float(type.dtype) || type.rank() < 2 || type.shape.back() != length || length < 2) return std::nullopt;
  RowNorm norm;
  norm.body_ = map->body;
  norm.gains_.assign(static_cast<std::size_t>(length), 1);
  norm.offsets_.assign(static_cast<std::size_t>(length), 0);
  if (!norm.find_loads(graph, node)) return std::nullopt;
  int so_far = norm.own_load_;
  for (int id = so_far + 1; id <= map->body.result(); ++id) {
    if (std::ranges::count(map->body[id].args, so_far) == 0) continue;
    if (!norm.take_step(graph, node, map->body[id], so_far)) return std::nullopt;
    so_far = id;
  }
  return so_far == map->body.result() && norm.factor_ >= 0 &&
                 ir::coord_masks(map->body, type.rank())[static_cast<std::size_t>(norm.factor_)] != 0
             ? std::optional(std::move(norm))
             : std::nullopt;
}

bool RowNorm::find_loads(const ir::Graph& graph, const ir::Node& node) {
  const ir::Type& type = graph.type(node.outputs.front());
  const ir::Index own = ir::coords_of(type.shape);
  ir::Index inner = own;
  inner.back() = ir::Expr::coord(type.rank(), length());
  for (int id = 0; id <= body_.result(); ++id) {
    if (body_[id].op != Op::Load) continue;
    const ir::ValueId value = node.inputs[static_cast<std::size_t>(body_[id].operand)];
    const ir::Shape& shape = graph.shape(value);
    if (graph.constant(value) != nullptr) continue;
    if ((source_ >= 0 && value != source_) || !body_[id].args.empty() || graph.dtype(value) != type.dtype ||
        ir::product(shape) != ir::product(type.shape) || shape.back() != length()) {
      return false;
    }
    source_ = value;
    const ir::Expr position = ir::flatten(body_[id].index, shape);
    if (position == ir::flatten(own, type.shape)) own_load_ = id;
    if (position == ir::flatten(inner, type.shape)) inner_load_ = id;
  }
  return own_load_ >= 0 && inner_load_ >= 0;
}

std::optional<int> RowNorm::origin_of_squares(int reduction) const {
  using namespace ir::pattern;
  int term = -1;
  int origin = -1;
  if (!op(Op::ReduceSum, op(Op::Mul, any(term), same(term)))(body_, reduction)) return std::nullopt;
  if (term == inner_load_ || (op(Op::Sub, same(inner_load_), any(origin))(body_, term) && follows_from_moments(origin)))
    return origin;
  return std::nullopt;
}

bool RowNorm::follows_from_moments(int id) const {
  const ir::Instruction& x = body_[id];
  if (x.type != DType::F32) return false;
  if (x.op == Op::ReduceSum) return x.args.front() == inner_load_ || origin_of_squares(id);
  return (x.op == Op::Constant || ir::is_unary(x.op) || ir::is_binary(x.op)) &&
         std::ranges::all_of(x.args, [&](int arg) { return follows_from_moments(arg); });
}

bool RowNorm::is_mean(int id) const {
  using namespace ir::pattern;
  return op(Op::Div, op(Op::ReduceSum, same(inner_load_)), constant(static_cast<double>(length())))(body_, id);
}

// A bias is divided by the factor, which must therefore not be 0.
bool RowNorm::is_inverse(int id) const {
  using namespace ir::pattern;
  int spread = -1;
  return op(Op::Div, constant(1), any(spread))(body_, id) || op(Op::Pow, any(spread), constant(-0.5))(body_, id);
}

bool RowNorm::take_step(const ir::Graph& graph, const ir::Node& node, const ir::Instruction& step, int so_far) {
  if (step.op == Op::Cast) return step.dtype == graph.dtype(source_);
  const bool scales = step.op == Op::Mul || step.op == Op::Div;
  const bool is_first = step.args.front() == so_far;
  if (!(scales || step.op == Op::Add || step.op == Op::Sub) ||
      (!is_first && (step.op == Op::Sub || step.op == Op::Div)))
    return false;
  const int other = step.args[is_first ? 1 : 0];
  if (step.op == Op::Sub) return is_centred_ = so_far == own_load_ && is_mean(other);
  if (body_[other].op == Op::Constant) {
    const auto value = static_cast<float>(body_[other].float_value());
    return step.op != Op::Div && take_vector(scales, std::vector<float>(gains_.size(), value));
  }
  if (follows_from_moments(other)) {
    divides_ = step.op == Op::Div;
    return std::exchange(factor_, other) < 0 && (step.op == Op::Div || (step.op == Op::Mul && is_inverse(other))) &&
           std::ranges::count(offsets_, 0.0F) == length();
  }
  const ir::Instruction& load = body_[other];
  if (load.op != Op::Load || !load.args.empty() || step.op == Op::Div) return false;
  const ir::ValueId vector = node.inputs[static_cast<std::size_t>(load.operand)];
  if (graph.constant(vector) == nullptr || ir::product(graph.shape(vector)) != length() ||
      ir::flatten(load.index, graph.shape(vector)) != ir::coords_of(graph.shape(node.outputs.front())).back()) {
    return false;
  }
  return take_vector(scales, floats_of(*graph.constant(vector)));
}

bool RowNorm::take_vector(bool scales, const std::vector<float>& values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (scales) gains_[i] *= values[i];
    offsets_[i] = scales ? offsets_[i] * values[i] : offsets_[i] + values[i];
  }
  return true;
}

Scalar RowNorm::of_row(ir::BodyBuilder& builder, int id) const {
  const ir::Instruction& x = body_[id];
  if (x.op == Op::Constant) return builder.constant(DType::F32, x.float_value());
  if (x.op != Op::ReduceSum) {
    const Scalar first = of_row(builder, x.args.front());
    return ir::is_unary(x.op) ? apply(x.op, first) : apply(x.op, first, of_row(builder, x.args.back()));
  }
  const Scalar sum = builder.accumulator(DType::F32, ir::Accumulated::RowSum);
  if (x.args.front() == inner_load_) return sum;
  const Scalar squares = builder.accumulator(DType::F32, ir::Accumulated::RowSquares);
  const int origin = origin_of_squares(id).value();
  if (origin < 0) return squares;
  const Scalar centre = of_row(builder, origin);
  // A smaller spread is less than the rounding of 16-bit elements, and what the subtraction leaves of it is noise.
  return max(squares - centre * (sum * 2 - centre * static_cast<double>(length())), squares * 0x1p-22);
}

Scalar RowNorm::factor(ir::BodyBuilder& builder) const {
  return divides_ ? 1 / of_row(builder, factor_) : of_row(builder, factor_);
}

}  // namespace smelt::backends::cuda
