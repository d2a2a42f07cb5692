// Reductions, running folds and softmax.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/norms.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// Folds over the chosen axes, of which there may be none.
struct Fold {
  Shape extents;
  DType dtype;

  Scalar operator()(Op op, Scalar x) const { return extents.empty() ? x : apply(op, x); }
  Scalar sum(Scalar x) const { return (*this)(Op::ReduceSum, x); }

  // With no element, the register's extreme must become that of a narrower type.
  Scalar extreme(Op op, Scalar x) const {
    if (is_float(dtype)) return (*this)(op, x);
    const Scalar result = (*this)(op, dtype == DType::Bool ? cast(x, DType::I64) : x);
    return product(extents).bounds().low > 0 ? result : clamp(result, lowest_of(dtype), highest_of(dtype));
  }
};

ValueId reduce_over(Context& c, ValueId x, const std::vector<int>& axes, DType dtype,
                    const std::function<Scalar(Scalar element, const Index& reduced)>& result) {
  const AxisSplit split(c.shape(x), axes);
  const bool keeps = c.flag("keepdims", true);
  return c.reduce(dtype, keeps ? split.collapsed() : split.kept(), split.chosen(),
                  [&](BodyBuilder& b, const Index& at, const Index& reduced) {
                    const Scalar element = b.load(x, split.join(keeps ? split.kept_part(at) : at, reduced));
                    return cast(result(element, reduced), ir::register_type(dtype));
                  });
}

std::function<ValueId(Context&)> reduction(Scalar (*formula)(Scalar x, const Fold& fold), bool takes_bool = false) {
  return [=](Context& c) {
    const ValueId x = c.input(0);
    if (c.dtype(x) == DType::Bool && !takes_bool) c.reject("it does not take bool");
    std::vector<int> axes = given_axes(c, 1, c.rank(x));
    if (!c.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, c.rank(x));
    const Fold fold{AxisSplit(c.shape(x), axes).chosen(), c.dtype(x)};
    return reduce_over(c, x, axes, c.dtype(x), [&](Scalar element, const Index&) { return formula(element, fold); });
  };
}

Scalar log_sum_exp(Scalar element, const Fold& fold) {
  const Scalar x = as_float(element);
  const Scalar peak = fold(Op::ReduceMax, x);
  const Scalar shift = select(abs(peak) < like(x, kInfinity), peak, like(x, 0));
  return log(fold.sum(exp(x - shift))) + shift;
}

ValueId arg_extreme(Context& c, Op extreme) {
  const ValueId x = c.input(0);
  const int axis = c.axis(c.int_attribute("axis", 0), c.rank(x));
  const AxisSplit split(c.shape(x), {axis});
  c.require(max(split.chosen().front() - 1, -product(split.kept())), "its axis is empty");
  return reduce_over(c, x, {axis}, DType::I64, [&](Scalar element, const Index& reduced) {
    return position_of(extreme, element, reduced[0], c.flag("select_last_index"));
  });
}

// Before opset 13 the softmax family treats all the axes from `axis` on as one.
ValueId along_softmax_axis(Context& c, ValueId (*lower)(Context& c, ValueId x, int axis)) {
  const ValueId x = c.float_input(0);
  const Shape shape = c.shape(x);
  const int axis = c.axis(c.int_attribute("axis", c.opset() < 13 ? std::min(1, c.rank(x) - 1) : -1), c.rank(x));
  if (c.opset() >= 13) return lower(c, x, axis);
  return c.reshape(lower(c, c.reshape(x, joined(part(shape, 0, axis), {product(part(shape, axis))})), axis), shape);
}

ValueId hardmax(Context& c, ValueId x, int axis) {
  const Shape shape = c.shape(x);
  return c.reduce(c.dtype(x), shape, {nth(shape, axis)}, [&](BodyBuilder& b, const Index& at, const Index& reduced) {
    const Scalar first = position_of(Op::ReduceMax, b.load(x, with(at, axis, reduced[0])), reduced[0], false);
    return cast(equal(first, b.index(nth(at, axis))), c.dtype(x));
  });
}

ValueId softmax(Context& c, ValueId x, int axis) { return c.softmax(x, axis); }

ValueId running_fold(Context& c, Op combiner) {
  ValueId x = c.input(0);
  const int last = c.rank(x) - 1;
  const std::vector<int> axes = c.axes_input(1, c.rank(x));
  if (axes.size() != 1) c.reject("it takes one axis, but is given {}", axes.size());
  x = move_axis(c, x, axes[0], last);
  if (c.flag("reverse")) x = reverse_axis(c, x, last);
  if (c.flag("exclusive")) {
    x = c.map(c.dtype(x), c.shape(x), [&](BodyBuilder& b, const Index& at) {
      const Scalar has_earlier = b.non_negative(at.back() - 1);
      const Scalar earlier = b.load(x, with(at, last, at.back() - 1), has_earlier);
      return select(has_earlier, earlier, like(earlier, combiner == Op::Mul ? 1 : 0));
    });
  }
  x = c.add(ir::PrefixScan{combiner}, {x}, {c.dtype(x), c.shape(x)});
  if (c.flag("reverse")) x = reverse_axis(c, x, last);
  return move_axis(c, x, last, axes[0]);
}

}  // namespace

void add_reduction_ops(Registry& ops) {
  using F = const Fold&;
  ops.add("ArgMax", [](Context& c) { return arg_extreme(c, Op::ReduceMax); });
  ops.add("ArgMin", [](Context& c) { return arg_extreme(c, Op::ReduceMin); });
  ops.add("CumProd", [](Context& c) { return running_fold(c, Op::Mul); });
  ops.add("CumSum", [](Context& c) { return running_fold(c, Op::Add); });
  ops.add("Hardmax", [](Context& c) { return along_softmax_axis(c, hardmax); });
  ops.add("LogSoftmax", [](Context& c) { return along_softmax_axis(c, log_softmax); });
  ops.add("ReduceL1", reduction([](Scalar x, F fold) { return fold.sum(abs(x)); }));
  ops.add("ReduceL2", reduction([](Scalar x, F fold) { return sqrt(fold.sum(as_float(x) * as_float(x))); }));
  ops.add("ReduceLogSum", reduction([](Scalar x, F fold) { return log(as_float(fold.sum(x))); }));
  ops.add("ReduceLogSumExp", reduction(log_sum_exp));
  ops.add("ReduceMax", reduction([](Scalar x, F fold) { return fold.extreme(Op::ReduceMax, x); }, true));
  ops.add("ReduceMean",
          reduction([](Scalar x, F fold) { return fold.sum(x) / number_like(x, product(fold.extents)); }));
  ops.add("ReduceMin", reduction([](Scalar x, F fold) { return fold.extreme(Op::ReduceMin, x); }, true));
  ops.add("ReduceProd", reduction([](Scalar x, F fold) { return fold(Op::ReduceProd, x); }));
  ops.add("ReduceSum", reduction([](Scalar x, F fold) { return fold.sum(x); }));
  ops.add("ReduceSumSquare", reduction([](Scalar x, F fold) { return fold.sum(x * x); }));
  ops.add("Softmax", [](Context& c) { return along_softmax_axis(c, softmax); });
}

}  // namespace smelt::onnx
