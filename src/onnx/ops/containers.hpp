#pragma once

#include "onnx/context.hpp"

// Sequences and optionals. Their type's shape describes the tensors inside, as regions.hpp explains.
namespace smelt::onnx {

bool is_container(const ir::Type& type);
ValueId sequence_input(const Context& c, int position);

/// A host call that gives one tensor whose sizes `element` describes. Those that are not fixed become new symbols.
ValueId call_for_tensor(Context& c, ir::HostCall call, const Values& inputs, DType dtype, Shape element);

/// A sequence of these tensors. `dtype` matters only if there are none.
ValueId make_sequence(Context& c, const Values& tensors, DType dtype);
/// The tensors of a sequence that `make_sequence` made in this graph. Operators on such a sequence cost nothing at run
/// time, and keep what is known of each tensor's shape.
std::optional<Values> known_tensors(const Context& c, ValueId sequence);
/// With no position, at the end.
ValueId insert_tensor(Context& c, ValueId sequence, ValueId tensor, const std::optional<Expr>& position);

}  // namespace smelt::onnx
