// If, Loop and Scan.
#include "onnx/ops/axes.hpp"
#include "onnx/regions.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

Values branch(Context& c) {
  dismiss(c, {"then_branch", "else_branch"});  // One may be known not to run.
  const auto graph_named = [](std::string_view name) {
    return [=](Context& inner) { return lower_subgraph(inner, inner.graph_attribute(name), {}); };
  };
  return add_if(c, c.input(0), graph_named("then_branch"), graph_named("else_branch"));
}

// With no iterations, only its declaration tells those sizes of a scan output that the body works out.
ValueId with_declared_sizes(Context& c, ValueId stack, const Port& declared) {
  Shape shape = c.shape(stack);
  if (!declared.shape || declared.shape->size() + 1 != shape.size()) return stack;
  const Expr is_empty = 1 - min(shape[0], 1);
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    const std::int64_t size = (*declared.shape)[axis - 1].size;
    if (size > 0 && !shape[axis].is_constant()) shape[axis] = max(shape[axis], is_empty * size);
  }
  return shape == c.shape(stack) ? stack : c.move(stack, shape, [](const Index& at) { return at; });
}

Values loop(Context& c) {
  Values initial;
  for (int position = 2; position < c.input_count(); ++position) initial.push_back(c.any_input(position));
  // ONNX Runtime obeys the body's condition even where the node has none, and exported models rely on that.
  const ValueId condition = c.has_input(1) ? c.input(1) : c.scalar(1, DType::Bool);
  Values outputs = add_loop(c, c.optional_input(0), condition, initial, [](Context& inner, const Values& arguments) {
    return lower_subgraph(inner, inner.graph_attribute("body"), arguments);
  });
  for (std::size_t i = initial.size(); i < outputs.size(); ++i) {
    outputs[i] = with_declared_sizes(c, outputs[i], c.graph_attribute("body").outputs[i + 1].port);
  }
  return outputs;
}

// The entry of a list attribute for one scan input or output, which is 0 by default.
std::int64_t entry_of(const Context& c, std::string_view name, std::size_t position) {
  const Dims entries = c.ints_attribute(name);
  return entries.empty() ? 0 : entries.at(position);
}

ValueId row_of(Context& c, ValueId x, ValueId row) {
  return c.map(c.dtype(x), part(c.shape(x), 1),
               [&](BodyBuilder& b, const Index& at) { return b.load(x, joined({b.as_index(b.load(row, {}))}, at)); });
}

// A loop over the first axis of `sequences`. `step` gets the carried values and then one row of each.
Values for_each_row(Context& c, const Values& initial, const Values& sequences,
                    const std::function<Values(Context&, const Values&)>& step) {
  const Expr length = c.shape(sequences.front()).at(0);
  for (const ValueId sequence : sequences)
    c.require_equal(c.shape(sequence).at(0), length, "the length of a scan input");
  return add_loop(c, c.scalar(length), std::nullopt, initial, [&](Context& inner, const Values& arguments) {
    Values inputs(arguments.begin() + 2, arguments.end());
    for (const ValueId sequence : sequences) inputs.push_back(row_of(inner, capture(inner, c, sequence), arguments[0]));
    Values outputs = step(inner, inputs);
    outputs.insert(outputs.begin(), arguments[1]);
    return outputs;
  });
}

Values scan_values(Context& c, const Values& inputs) {
  const std::int64_t sequence_count = c.int_attribute("num_scan_inputs");
  if (sequence_count < 1 || sequence_count > std::ssize(inputs))
    c.reject("its num_scan_inputs does not fit its inputs");
  const Values initial(inputs.begin(), inputs.end() - sequence_count);
  Values sequences(inputs.end() - sequence_count, inputs.end());
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    ValueId& x = sequences[i];
    x = move_axis(c, x, c.axis(entry_of(c, "scan_input_axes", i), c.rank(x)), 0);
    if (entry_of(c, c.opset() < 9 ? "directions" : "scan_input_directions", i) != 0) x = reverse_axis(c, x, 0);
  }
  dismiss(c, {"scan_output_axes", "scan_output_directions"});  // There may be no scan output.
  Values outputs = for_each_row(c, initial, sequences, [](Context& inner, const Values& arguments) {
    return lower_subgraph(inner, inner.graph_attribute("body"), arguments);
  });
  for (std::size_t i = 0; i < outputs.size() - initial.size(); ++i) {
    ValueId& y = outputs[initial.size() + i];
    if (entry_of(c, "scan_output_directions", i) != 0) y = reverse_axis(c, y, 0);
    y = move_axis(c, y, 0, c.axis(entry_of(c, "scan_output_axes", i), c.rank(y)));
  }
  return outputs;
}

// The last input says how many steps to take. Zeros fill the scan outputs up to the whole length.
Values scan_prefix(Context& c, Values inputs) {
  const Expr length = c.as_size(c.integer(inputs.back()), "a sequence length");
  inputs.pop_back();
  const Expr whole = c.shape(inputs.back()).at(0);
  const std::int64_t state_count = std::max<std::int64_t>(std::ssize(inputs) - c.int_attribute("num_scan_inputs"), 0);
  for (std::int64_t i = state_count; i < std::ssize(inputs); ++i) {
    const Expr steps = c.shape(nth(inputs, i)).at(0);
    c.require(steps - length, "a sequence length is {}, but there are only {} steps", {length, steps});
    nth(inputs, i) = c.slice(nth(inputs, i), 0, 0, length);
  }
  Values outputs = scan_values(c, inputs);
  for (std::int64_t i = state_count; i < std::ssize(outputs); ++i) {
    const ValueId y = nth(outputs, i);
    nth(outputs, i) = c.map(c.dtype(y), with(c.shape(y), 0, whole), [&](BodyBuilder& b, const Index& at) {
      return b.load(y, at, b.in_range(at[0], c.shape(y)[0]));
    });
  }
  return outputs;
}

Values scan(Context& c) {
  if (c.opset() >= 9) return scan_values(c, c.inputs());
  // In opset 8 every input and output has a batch axis first.
  Values batches = c.inputs(1);
  if (batches.empty()) c.reject("it has no input to scan");
  if (!c.has_input(0)) return for_each_row(c, {}, batches, scan_values);
  batches.push_back(c.integer_input(0));
  return for_each_row(c, {}, batches, scan_prefix);
}

}  // namespace

void add_control_flow_ops(Registry& ops) {
  ops.add("If", branch);
  ops.add("Loop", loop);
  ops.add("Scan", scan);
}

}  // namespace smelt::onnx
