#include "passes/analysis/estimate.hpp"

#include <algorithm>
#include <cmath>

namespace smelt::passes {
namespace {

// Large enough to survive the strides of a deep network.
constexpr std::int64_t kTypicalSize = 256;

std::int64_t value_at(const ir::Expr& expr, int axis, std::int64_t position) {
  if (expr.is_constant()) return expr.constant();
  const auto leaf_value = [&](const ir::Atom& atom) -> std::optional<ir::Expr> {
    if (atom.kind == ir::AtomKind::Symbol) return std::clamp(kTypicalSize, atom.bounds.low, atom.bounds.high);
    return atom.kind == ir::AtomKind::Coord && atom.id == axis ? position : 0;
  };
  return ir::substitute(expr, leaf_value).constant();
}

}  // namespace

std::int64_t typical_value(const ir::Expr& expr) { return value_at(expr, -1, 0); }

double typical_count(const ir::Shape& extents, std::uint64_t mask) {
  double count = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if ((mask >> axis & 1U) != 0) count *= static_cast<double>(typical_value(extents[axis]));
  }
  return count;
}

double typical_stride(const ir::Expr& address, int axis, const ir::Expr& extent) {
  const std::int64_t last = typical_value(extent) - 1;
  if (last < 1) return 0;
  return std::abs(static_cast<double>(value_at(address, axis, last)) - static_cast<double>(typical_value(address))) /
         static_cast<double>(last);
}

int arithmetic_cost(const ir::Body& body) {
  using ir::Op;
  constexpr int kFunctionCost = 8;
  int cost = 0;
  for (const ir::Instruction& instruction : body.instructions) {
    const Op op = instruction.op;
    if ((op >= Op::Sqrt && op <= Op::Sigmoid) || (op >= Op::Div && op <= Op::Pow)) {
      cost += kFunctionCost;
    } else if (op > Op::Cast && instruction.type != DType::Bool) {
      cost += 1;
    }
  }
  return cost;
}

}  // namespace smelt::passes
