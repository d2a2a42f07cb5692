// Det, by Gaussian elimination with partial pivoting: one iteration of a loop for each column.
#include "onnx/ops/scalars.hpp"
#include "onnx/regions.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// Carries the matrices [count, n, n] and the products of their pivots so far.
Values eliminate_column(Context& c, const Values& arguments) {
  const ValueId matrices = arguments[2];
  const Shape shape = c.shape(matrices);
  const DType dtype = c.dtype(matrices);
  const auto column = [&](BodyBuilder& b) { return b.as_index(b.load(arguments[0], {})); };
  const ValueId pivots =
      c.reduce(DType::I64, {shape[0]}, {shape[1]}, [&](BodyBuilder& b, const Index& at, const Index& row) {
        const Scalar size = abs(b.load(matrices, {at[0], row[0], column(b)}));
        const Scalar candidate = select(b.non_negative(row[0] - column(b)), size, like(size, -1));
        return position_of(Op::ReduceMax, candidate, row[0], false);
      });
  const auto pivot_row = [&](BodyBuilder& b, const Index& at) { return b.as_index(b.load(pivots, {at[0]})); };
  const auto pivot = [&](BodyBuilder& b, const Index& at) {
    return b.load(matrices, {at[0], pivot_row(b, at), column(b)});
  };

  // Only the rows below the pivot's new place are read again.
  const ValueId remainders = c.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
    const Expr row = b.as_index(select(b.in_range(at[1] - pivot_row(b, at), 1), b.index(column(b)), b.index(at[1])));
    const Scalar zero = b.constant(dtype, 0);
    const Scalar factor =
        select(equal(pivot(b, at), zero), zero, b.load(matrices, {at[0], row, column(b)}) / pivot(b, at));
    return b.load(matrices, with(at, 1, row)) - factor * b.load(matrices, with(at, 1, pivot_row(b, at)));
  });
  const ValueId products = c.map(dtype, {shape[0]}, [&](BodyBuilder& b, const Index& at) {
    const Scalar product = b.load(arguments[3], at) * pivot(b, at);
    return select(b.in_range(pivot_row(b, at) - column(b), 1), product, -product);
  });
  return {arguments[1], remainders, products};
}

ValueId determinant(Context& c) {
  const ValueId x = c.float_input(0);
  c.expect_rank(x, 2, INT32_MAX, "the input");
  const Shape batch = part(c.shape(x), 0, c.rank(x) - 2);
  const Expr size = c.shape(x).back();
  const DType wide = ir::register_type(c.dtype(x));
  const ValueId matrices =
      c.reshape(c.conform(x, joined(batch, {size, size}), "the input"), {product(batch), size, size});
  const Values initial = {c.cast(matrices, wide), c.filled(wide, {product(batch)}, 1)};
  return c.reshape(c.cast(add_loop(c, c.scalar(size), std::nullopt, initial, eliminate_column)[1], c.dtype(x)), batch);
}

}  // namespace

void add_determinant_ops(Registry& ops) { ops.add("Det", determinant); }

}  // namespace smelt::onnx
