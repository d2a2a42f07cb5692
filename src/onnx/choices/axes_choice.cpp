#include <algorithm>

#include "onnx/lower.hpp"
#include "onnx/regions.hpp"
#include "onnx/scope.hpp"

namespace smelt::onnx {
namespace {

constexpr std::size_t kMostCases = 256;

// Each list of axes has its own code: its digits in base `rank`, or its set of bits if the order does not matter.
Expr code_of(const std::vector<Expr>& list, const AxesAreData& axes) {
  Expr code;
  for (const Expr& axis : list) {
    if (axes.order_matters) {
      code = code * axes.rank + axis;
    } else {
      for (int bit = 0; bit < axes.rank; ++bit) code += is_equal(axis, bit) * (std::int64_t{1} << bit);
    }
  }
  return code;
}

using Cases = std::map<std::int64_t, std::vector<Expr>>;

void enumerate(std::vector<Expr> list, std::size_t length, const AxesAreData& axes, Cases& cases) {
  if (list.size() == length) {
    cases.emplace(code_of(list, axes).constant(), list);
    if (cases.size() > kMostCases) fail(ErrorKind::Unsupported, "its axes are data with too many possible values");
    return;
  }
  for (std::int64_t axis = axes.order_matters || list.empty() ? 0 : list.back().constant() + 1; axis < axes.rank;
       ++axis) {
    if (std::ranges::count(list, Expr(axis)) == 0) enumerate(joined(list, {axis}), length, axes, cases);
  }
}

struct Choice {
  Expr code;
  int position;
  Dims shape;
  const std::function<Values(Context&)>& lower;

  Values among(Context& c, Cases::const_iterator first, std::ptrdiff_t count) const {
    if (count == 1) {
      c.require(is_equal(code, first->first) - 1, "its axes must be distinct and suit the input's shape");
      Scope scope = c.scope().child(*c.scope().region);
      NodeProto node = c.node();
      std::string& name = nth(node.inputs, position);
      name += " (fixed)";
      scope.names[name] = c.from_integers(first->second, shape);
      Context fixed(scope, node);
      return lower(fixed);
    }
    const auto middle = std::next(first, count / 2);
    return add_if(
        c, c.scalar(is_non_negative(code - middle->first), DType::Bool),
        [&](Context& inner) { return among(inner, middle, count - count / 2); },
        [&](Context& inner) { return among(inner, first, count / 2); });
  }
};

}  // namespace

Values lower_for_each_axes(Context& c, const AxesAreData& axes, const std::function<Values(Context&)>& lower) {
  const ValueId input = c.input(axes.position);
  std::vector<Expr> list = c.integers(input);
  for (Expr& axis : list) {
    c.require(min(max(axis, -axes.rank - 1), axes.rank) + axes.rank, "the axis {} is below -{}", {axis, axes.rank});
    c.require(axes.rank - 1 - max(axis, 0), "the axis {} is outside a tensor of {} dimensions", {axis, axes.rank});
    axis = axis % axes.rank;
  }
  Cases cases;
  enumerate({}, list.size(), axes, cases);
  if (cases.empty()) c.reject("it is given {} axes for a tensor of {} dimensions", list.size(), axes.rank);
  const Choice choice{code_of(list, axes), axes.position, *static_dims(c.shape(input)), lower};
  return choice.among(c, cases.begin(), std::ssize(cases));
}

}  // namespace smelt::onnx
