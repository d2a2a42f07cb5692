#pragma once

#include <limits>
#include <string_view>

#include "onnx/context.hpp"

// Scalar formulas that several families share.
namespace smelt::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Scalar exp(Scalar x) { return apply(Op::Exp, x); }
inline Scalar log(Scalar x) { return apply(Op::Log, x); }
inline Scalar sqrt(Scalar x) { return apply(Op::Sqrt, x); }
inline Scalar abs(Scalar x) { return apply(Op::Abs, x); }
inline Scalar floor(Scalar x) { return apply(Op::Floor, x); }
inline Scalar sum(Scalar x) { return apply(Op::ReduceSum, x); }
inline Scalar is_nan(Scalar x) { return !equal(x, x); }
inline Scalar clamp(Scalar x, double low, double high) { return min(max(x, like(x, low)), like(x, high)); }
/// `value` as a number of the same type as `model`.
Scalar number_like(Scalar model, const Expr& value);
/// A whole float as an index.
Expr to_index(Scalar x);
/// Integers become F64; floats stay as they are.
Scalar as_float(Scalar x);

Scalar softplus(Scalar x);
Scalar gelu(Scalar x);
Scalar gelu_by_tanh(Scalar x);

/// The first or last `position` along the reduced axis at which `x` is extreme, by ReduceMax or ReduceMin. NaN wins.
Scalar position_of(Op extreme, Scalar x, const Expr& position, bool last);

/// The largest finite value of an 8-bit or 4-bit float type, or of an integer type.
double highest_of(DType dtype);
double lowest_of(DType dtype);

/// An index from data into an axis of `size`, where negative ones count from the end. One that is out of range fails
/// the run, and is clamped so that a load is safe unless the axis is empty.
Expr checked_index(Scalar index, const Expr& size, std::string_view what = "an index");

}  // namespace smelt::onnx
