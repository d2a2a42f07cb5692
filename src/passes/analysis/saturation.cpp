#include "passes/analysis/saturation.hpp"

#include <cmath>

#include "ir/pattern.hpp"

namespace smelt::passes {
namespace {

using ir::Op;
namespace m = ir::pattern;

bool is_whole(const ir::Body& body, int id) {
  const ir::Instruction& x = body[id];
  if (x.op == Op::Constant) return x.float_value() == std::floor(x.float_value());
  if (x.op == Op::Cast) return !is_float(body[x.args[0]].type);
  return x.op == Op::Round || (x.op == Op::Add && is_whole(body, x.args[0]) && is_whole(body, x.args[1]));
}

}  // namespace

std::optional<int> bounded(const ir::Body& body, int id, Op op, double bound) {
  int x = 0;
  const bool matches = body[id].type == DType::F32 && m::commutative(op, m::constant(bound), m::any(x))(body, id);
  return matches ? std::optional(x) : std::nullopt;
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
  Scaled scaled;
  const bool matches = m::commutative(Op::Mul, m::any_constant(scaled.scale), m::any(scaled.source))(body, id);
  return matches && std::isfinite(static_cast<float>(scaled.scale)) ? scaled : Scaled{id, 1};
}

}  // namespace smelt::passes
