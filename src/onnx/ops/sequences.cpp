// Sequences. One whose tensors are known while importing leaves no trace; the host keeps the others.
#include <algorithm>

#include "onnx/ops/containers.hpp"
#include "onnx/regions.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

using Kind = ir::Type::Kind;

// Past this, a split is one host call, not a slice for each piece.
constexpr std::int64_t kMostKnownPieces = 512;

std::optional<Expr> position_input(Context& c, int position) {
  return c.has_input(position) ? std::optional(c.integer(c.integer_input(position))) : std::nullopt;
}

// The place among known tensors, if `position` is a constant that lies inside them. Any other is left to the run.
std::optional<std::int64_t> known_place(const Values& tensors, const Expr& position, bool is_gap) {
  const std::int64_t length = std::ssize(tensors);
  const std::int64_t place = position.constant() < 0 ? position.constant() + length : position.constant();
  const bool is_inside = position.is_constant() && place >= 0 && place < length + (is_gap ? 1 : 0);
  return is_inside ? std::optional(place) : std::nullopt;
}

ValueId sequence_construct(Context& c) {
  Values tensors = {c.any_input(0)};
  for (int position = 1; position < c.input_count(); ++position) tensors.push_back(c.any_input(position));
  return make_sequence(c, tensors, c.dtype(tensors[0]));
}

ValueId sequence_insert(Context& c) {
  const ValueId sequence = sequence_input(c, 0);
  const std::optional<Expr> position = position_input(c, 2);
  if (auto tensors = known_tensors(c, sequence); tensors && std::ssize(*tensors) < kMostKnownPieces) {
    if (const auto place = known_place(*tensors, position.value_or(std::ssize(*tensors)), true)) {
      tensors->insert(tensors->begin() + *place, c.any_input(1));
      return make_sequence(c, *tensors, c.dtype(sequence));
    }
  }
  return insert_tensor(c, sequence, c.any_input(1), position);
}

ValueId sequence_erase(Context& c) {
  const ValueId sequence = sequence_input(c, 0);
  const Expr position = position_input(c, 1).value_or(-1);
  if (auto tensors = known_tensors(c, sequence)) {
    if (const auto place = known_place(*tensors, position, false)) {
      tensors->erase(tensors->begin() + *place);
      return make_sequence(c, *tensors, c.dtype(sequence));
    }
  }
  return c.add(ir::HostCall{"sequence_erase", {}, {position}}, {sequence}, c.graph().type(sequence));
}

ValueId tensor_at(Context& c, ValueId sequence, const Expr& position, const Shape& element) {
  return call_for_tensor(c, {"sequence_at", {}, {position}}, {sequence}, c.dtype(sequence), element);
}

ValueId sequence_at(Context& c) {
  const ValueId sequence = sequence_input(c, 0);
  const Expr position = c.integer(c.integer_input(1));
  if (const auto tensors = known_tensors(c, sequence)) {
    if (const auto place = known_place(*tensors, position, false)) return nth(*tensors, *place);
  }
  return tensor_at(c, sequence, position, c.shape(sequence));
}

// The sequences must be equally long.
ValueId length_of(Context& c, const Values& sequences) {
  const auto tensors = sequences.size() == 1 ? known_tensors(c, sequences[0]) : std::nullopt;
  return tensors ? c.scalar(std::ssize(*tensors)) : c.add(ir::HostCall{"sequence_length"}, sequences, {DType::I64});
}

// The length of each piece, if their number is known.
std::optional<Shape> known_lengths(Context& c, const Expr& total) {
  if (c.has_input(1) && c.rank(c.integer_input(1)) > 0) {
    c.expect_rank(c.input(1), 1, "split");
    const auto count = c.shape(c.input(1))[0].as_constant();
    if (!count || *count > kMostKnownPieces || !c.known_integers(c.input(1))) return std::nullopt;
    return c.sizes(c.input(1));
  }
  const auto given = c.has_input(1) ? c.known_integers(c.input(1)) : Shape{1};
  if (!given || !given->front().is_constant() || !total.is_constant()) return std::nullopt;
  const std::int64_t step = given->front().constant();
  if (step <= 0) c.reject("the length of its pieces must be positive, but is {}", step);
  if (total.constant() / step > kMostKnownPieces) return std::nullopt;
  Shape lengths;
  for (std::int64_t left = total.constant(); left > 0; left -= step) lengths.emplace_back(std::min(step, left));
  return lengths;
}

ValueId split_to_sequence(Context& c) {
  const ValueId x = c.data_input(0);
  const Shape shape = c.shape(x);
  const int axis = c.axis(c.int_attribute("axis", 0), c.rank(x));
  const bool drops_axis = !c.flag("keepdims", true) && !c.has_input(1);
  const Shape without_axis = joined(part(shape, 0, axis), part(shape, axis + 1));
  if (const auto lengths = known_lengths(c, nth(shape, axis))) {
    Shape starts = {0};
    for (const Expr& length : *lengths) starts.push_back(starts.back() + length);
    c.require_equal(starts.back(), nth(shape, axis), "the sum of the pieces' lengths");
    Values pieces;
    for (std::size_t i = 0; i < lengths->size(); ++i) {
      const ValueId piece = c.slice(x, axis, starts[i], (*lengths)[i]);
      pieces.push_back(drops_axis ? c.reshape(piece, without_axis) : piece);
    }
    if (!pieces.empty()) return make_sequence(c, pieces, c.dtype(x));
  }
  const Shape element = drops_axis ? without_axis : with(shape, axis, c.has_input(1) ? kAnySize : 1);
  const ir::HostCall call{"sequence_split",
                          {{"axis", std::int64_t{axis}}, {"drops_axis", std::int64_t{drops_axis ? 1 : 0}}}};
  return c.add(call, c.has_input(1) ? Values{x, c.input(1)} : Values{x},
               {c.dtype(x), join_element_shapes(element, element), Kind::Sequence});
}

Shape with_new_axis(const Shape& shape, int axis) {
  return joined(joined(part(shape, 0, axis), {1}), part(shape, axis));
}

ValueId concat_known(Context& c, Values pieces, int axis, bool adds_axis) {
  for (ValueId& piece : pieces) {
    if (adds_axis) piece = c.reshape(piece, with_new_axis(c.shape(piece), axis));
    piece = c.conform(piece, with(c.shape(pieces[0]), axis, nth(c.shape(piece), axis)), "a tensor of the sequence");
  }
  return c.concat(pieces, axis);
}

ValueId concat_from_sequence(Context& c) {
  const ValueId sequence = sequence_input(c, 0);
  const bool adds_axis = c.flag("new_axis");
  Shape element = c.shape(sequence);
  if (element != Shape{kAnyRank} && element != Shape{kNoElement}) {
    const int axis = c.axis(c.int_attribute("axis"), c.rank(sequence) + (adds_axis ? 1 : 0));
    if (const auto pieces = known_tensors(c, sequence)) return concat_known(c, *pieces, axis, adds_axis);
    element = with(adds_axis ? with_new_axis(element, axis) : element, axis, kAnySize);
  }
  const ir::HostCall call{"sequence_concat",
                          {{"axis", c.int_attribute("axis")}, {"new_axis", std::int64_t{adds_axis ? 1 : 0}}}};
  return call_for_tensor(c, call, {sequence}, c.dtype(sequence), element);
}

// What is known of a sequence's tensors, or else the rank that the graph which reads them declares.
Shape element_for(const Context& c, ValueId sequence, const Port& declared) {
  const Shape element = c.shape(sequence);
  const bool is_vague = element == Shape{kAnyRank} || element == Shape{kNoElement};
  return is_vague && declared.shape ? Shape(declared.shape->size(), kAnySize) : element;
}

Values sequence_map(Context& c) {
  const GraphProto& body = c.graph_attribute("body");
  Values inputs = {sequence_input(c, 0)};
  for (int position = 1; position < c.input_count(); ++position) inputs.push_back(c.any_input(position));
  if (inputs.size() != body.inputs.size())
    c.reject("its body takes {} inputs, not {}", body.inputs.size(), inputs.size());
  const auto is_sequence = [&](ValueId value) { return c.graph().type(value).kind == Kind::Sequence; };
  Values sequences;
  std::ranges::copy_if(inputs, std::back_inserter(sequences), is_sequence);
  Values empties;
  for (const ValueInfoProto& output : body.outputs) empties.push_back(make_sequence(c, {}, output.port.dtype));

  return add_loop(c, length_of(c, sequences), std::nullopt, empties, [&](Context& inner, const Values& arguments) {
    const Expr position = inner.integer(arguments[0]);
    Values elements;
    for (const ValueId input : inputs) {
      const ValueId captured = capture(inner, c, input);
      const Shape element = element_for(inner, captured, body.inputs[elements.size()].port);
      elements.push_back(is_sequence(input) ? tensor_at(inner, captured, position, element) : captured);
    }
    Values outputs = {arguments[1]};
    for (const ValueId result : lower_subgraph(inner, body, elements)) {
      outputs.push_back(insert_tensor(inner, arguments[outputs.size() + 1], result, std::nullopt));
    }
    return outputs;
  });
}

}  // namespace

void add_sequence_ops(Registry& ops) {
  ops.add("ConcatFromSequence", concat_from_sequence);
  ops.add("SequenceAt", sequence_at);
  ops.add("SequenceConstruct", sequence_construct);
  ops.add("SequenceEmpty", [](Context& c) { return make_sequence(c, {}, c.dtype_attribute("dtype", DType::F32)); });
  ops.add("SequenceErase", sequence_erase);
  ops.add("SequenceInsert", sequence_insert);
  ops.add("SequenceLength", [](Context& c) { return length_of(c, {sequence_input(c, 0)}); });
  ops.add("SequenceMap", sequence_map);
  ops.add("SplitToSequence", split_to_sequence);
}

}  // namespace smelt::onnx
