#include "passes/analysis/saturation.hpp"

#include <cmath>

namespace smelt::passes {
namespace {

using ir::Op;

bool is_whole(const ir::Body& body, int id) {
  const ir::Instruction& x = body[id];
  if (x.op == Op::Constant) return x.float_value() == std::floor(x.float_value());
  if (x.op == Op::Cast) return !is_float(body[x.args[0]].type);
  return x.op == Op::Round || (x.op == Op::Add && is_whole(body, x.args[0]) && is_whole(body, x.args[1]));
}

}  // namespace

std::optional<int> bounded(const ir::Body& body, int id, Op op, double bound) {
  if (body[id].op != op || body[id].type != DType::F32) return std::nullopt;
  for (std::size_t side = 0; side < 2; ++side) {
    const ir::Instruction& constant = body[body[id].args[side]];
    if (constant.op == Op::Constant && constant.float_value() == bound) return body[id].args[1 - side];
  }
  return std::nullopt;
}

std::optional<int> saturated_steps(const ir::Body& body, int id) {
  const ir::Instruction& cast = body[id];
  const bool is_fp8 = cast.dtype == DType::F8E4M3FN;
  if (cast.op != Op::Cast || (!is_fp8 && cast.dtype != DType::I8 && cast.dtype != DType::U8)) return std::nullopt;
  const double highest = is_fp8 ? 448 : cast.dtype == DType::I8 ? 127 : 255;
  const std::optional<int> floored = bounded(body, cast.args[0], Op::Min, highest);
  const std::optional<int> steps =
      floored ? bounded(body, *floored, Op::Max, is_fp8 ? -highest : highest - 255) : floored;
  if (!steps || is_fp8) return steps;
  if (body[*steps].op == Op::Round) return body[*steps].args[0];
  // A cast truncates, which is rounding only for whole numbers.
  return is_whole(body, *steps) ? steps : std::nullopt;
}

Scaled without_scale(const ir::Body& body, int id) {
  for (std::size_t side = 0; side < 2 && body[id].op == Op::Mul; ++side) {
    const ir::Instruction& constant = body[body[id].args[side]];
    if (constant.op == Op::Constant && std::isfinite(static_cast<float>(constant.float_value()))) {
      return {body[id].args[1 - side], constant.float_value()};
    }
  }
  return {id, 1};
}

}  // namespace smelt::passes
