#pragma once

#include <functional>

#include "onnx/context.hpp"

namespace smelt::onnx {

/// One step of a recurrence while it is lowered.
struct Step {
  Context& c;  ///< What the step builds into.
  const Context& outer;
  ValueId iteration;
  Values state;

  /// The step's name for a value from before the recurrence. Call it before starting a body.
  ValueId take(ValueId value) const;
  Expr time(BodyBuilder& b) const { return b.as_index(c.load_single(b, iteration)); }
};

/// Runs `step` `length` times. It gives the next state, in the same types, and then one more tensor. The result is the
/// last state and then those tensors, stacked. A short fixed length is unrolled; any other is a Loop with no condition.
Values recur(Context& c, const Expr& length, const Values& initial, const std::function<Values(const Step&)>& step);

}  // namespace smelt::onnx
