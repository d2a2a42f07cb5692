#pragma once

#include "onnx/context.hpp"

namespace smelt::onnx {

/// The row-major positions of the true elements of `mask`, as an I64 vector. Its length costs one read-back.
ValueId positions_of_true(Context& c, ValueId mask);
/// The I64 indices that sort the last axis, stably.
ValueId sorting_order(Context& c, ValueId x, bool descending = false);
/// The slices of `x` along `axis` at `positions`, a vector whose elements are known to be in range.
ValueId take(Context& c, ValueId x, int axis, ValueId positions);

}  // namespace smelt::onnx
