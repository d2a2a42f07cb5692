#include "compiler/adapt/stack_samples.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/adapt/refusal.hpp"
#include "ir/builder.hpp"

namespace smelt::adapt {
namespace {

using ir::Expr;
using ir::Index;
using ir::Node;
using ir::Scalar;
using ir::Shape;
using ir::ValueId;

constexpr std::string_view kSteersByData = "decides on the data, so samples could take different paths";
constexpr std::string_view kSizesByData = "makes sizes that depend on the data, so samples could differ in shape";

Shape prefixed(const Expr& first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

bool starts_with_one(const Shape& shape) { return !shape.empty() && shape[0] == 1; }

/// The shape or index of a stack, from a sample's. Taking the place of a 1 gives the graph that a dynamic export has.
Index stacked(const Expr& batch, Index index, const Shape& sample) {
  if (starts_with_one(sample)) index.erase(index.begin());
  return prefixed(batch, std::move(index));
}

/// Values that all samples share keep their numbers and nodes. Each of the others gets a new value, its stack.
class Stacker {
 public:
  /// A region's sizes may differ from its caller's, so at its edges the batch is always an axis of its own.
  Stacker(const ir::Graph& graph, const std::vector<bool>& batched_inputs, Expr batch, bool is_region)
      : from_(graph), batch_(std::move(batch)), to_{graph.values, {}, graph.inputs, graph.outputs, graph.defines} {
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      if (!batched_inputs[i]) continue;
      const ValueId input = graph.inputs[i];
      to_.inputs[i] = to_.add_value({graph.dtype(input), is_region ? own_axis_shape(input) : stack_shape(input)});
      set_stack(input, to_.inputs[i]);
    }
    for (const Node& node : graph.nodes) add(node);
  }
  Stacker(const Stacker&) = delete;
  Stacker& operator=(const Stacker&) = delete;

  bool is_batched_output(std::size_t position) const { return stacks_.contains(from_.outputs[position]); }

  ir::Graph finish_model() {
    for (ValueId& output : to_.outputs) {
      if (stacks_.contains(output)) output = stacks_.at(output);
    }
    return std::move(to_);
  }

  ir::Graph finish_region(const std::vector<bool>& batched_outputs) {
    for (std::size_t i = 0; i < to_.outputs.size(); ++i) {
      if (batched_outputs[i]) to_.outputs[i] = with_own_axis(to_.outputs[i]);
    }
    return std::move(to_);
  }

 private:
  Shape stack_shape(ValueId value) const { return stacked(batch_, from_.shape(value), from_.shape(value)); }
  Shape own_axis_shape(ValueId value) const { return prefixed(batch_, from_.shape(value)); }
  /// With the samples one after another on `axis`.
  Shape folded_shape(ValueId value, std::size_t axis) const {
    Shape shape = from_.shape(value);
    shape[axis] *= batch_;
    return shape;
  }
  void set_stack(ValueId value, ValueId elements) { stacks_[value] = builder_.reshape(elements, stack_shape(value)); }

  /// `value` for each sample, in `shape`, which starts with the batch and ends as the value's own.
  ValueId spread(ValueId value, const Shape& shape) {
    const Shape& own = from_.shape(value);
    const auto stack = stacks_.find(value);
    return builder_.move(stack == stacks_.end() ? value : stack->second, shape, [&](const Index& at) {
      Index index(at.end() - std::ssize(own), at.end());
      if (starts_with_one(own)) index[0] = 0;
      return stack == stacks_.end() ? index : stacked(at[0], index, own);
    });
  }

  ValueId with_own_axis(ValueId value) { return spread(value, own_axis_shape(value)); }

  void require_shared(const Node& node, std::size_t first, std::size_t end, std::string_view reason) const {
    for (std::size_t slot = first; slot < std::min(end, node.inputs.size()); ++slot) {
      if (stacks_.contains(node.inputs[slot])) refuse(node, reason);
    }
  }

  void add(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return stacks_.contains(input); })) {
      to_.nodes.push_back(node);
      if (draws_key(node)) add_keys(node);
      return;
    }
    builder_.set_origins(node.origins);
    std::visit([&](const auto& primitive) { add(node, primitive); }, node.primitive);
  }

  /// Each sample draws numbers of its own, as it would in a run of its own.
  void add_keys(const Node& node) {
    builder_.set_origins(node.origins);
    stacks_[node.outputs[0]] = builder_.map(DType::U64, {batch_}, [&](ir::BodyBuilder& b, const Index& at) {
      constexpr std::int64_t kOddStep = 0x2545F4914F6CDD1D;
      return b.load(node.outputs[0], {}) + cast(b.index(at[0]), DType::U64) * b.integer(kOddStep, DType::U64);
    });
  }

  void emit(const Node& node, ir::Primitive primitive, std::vector<ValueId> inputs, Shape shape) {
    const ir::Type type{from_.dtype(node.outputs[0]), std::move(shape)};
    set_stack(node.outputs[0], builder_.add(std::move(primitive), std::move(inputs), type));
  }

  void add(const Node& node, const ir::Map& map) {
    const ValueId output = node.outputs[0];
    const Shape& own = from_.shape(output);
    const auto element = [&](ir::BodyBuilder& b, const Index& at, const Index& reduced) {
      Index coords(at.end() - std::ssize(own), at.end());
      if (starts_with_one(own)) coords[0] = 0;
      coords.insert(coords.end(), reduced.begin(), reduced.end());
      const auto load = [&](ValueId operand, const Index& index, std::optional<Scalar> guard) -> std::optional<Scalar> {
        if (!stacks_.contains(operand)) return std::nullopt;
        return b.load(stacks_.at(operand), stacked(at[0], index, from_.shape(operand)), guard);
      };
      return b.splice(map.body, node.inputs, coords, std::nullopt, load);
    };
    stacks_[output] = builder_.reduce(from_.dtype(output), stack_shape(output), map.reduced, element);
    if (own != Shape{1}) to_.nodes.back().as<ir::Map>()->role = map.role;
  }

  void add(const Node& node, const ir::Concat& concat) {
    const ValueId output = node.outputs[0];
    const bool shares_axis = concat.axis > 0 && starts_with_one(from_.shape(output));
    std::vector<ValueId> pieces;
    for (const ValueId piece : node.inputs) {
      pieces.push_back(shares_axis ? spread(piece, stacked(batch_, from_.shape(piece), {1})) : with_own_axis(piece));
    }
    emit(node, ir::Concat{concat.axis + (shares_axis ? 0 : 1)}, pieces,
         shares_axis ? stack_shape(output) : own_axis_shape(output));
  }

  void add(const Node& node, const ir::Conv& conv) {
    require_shared(node, 1, SIZE_MAX, "takes its weights from the sample");
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = builder_.reshape(stacks_.at(inputs[0]), folded_shape(inputs[0], 0));
    emit(node, conv, inputs, folded_shape(node.outputs[0], 0));
  }

  void add(const Node& node, const ir::MatMul& matmul) {
    require_shared(node, 2, SIZE_MAX, "takes its bias from the sample");
    std::vector<ValueId> inputs = node.inputs;
    const Shape& right = from_.shape(inputs[1]);
    const bool shares_right = !stacks_.contains(inputs[1]) && right.size() == 2;
    const ValueId output = node.outputs[0];
    const Shape shape = shares_right || from_.type(output).rank() > 2 ? stack_shape(output) : own_axis_shape(output);
    const auto ending_in = [&](const Expr& rows, const Expr& columns) {
      Shape factor = shape;
      factor[factor.size() - 2] = rows;
      factor.back() = columns;
      return factor;
    };
    const Expr& depth = right[right.size() - 2];
    inputs[0] = spread(inputs[0], ending_in(shape[shape.size() - 2], depth));
    if (!shares_right) inputs[1] = spread(inputs[1], ending_in(depth, right.back()));
    emit(node, matmul, inputs, shape);
  }

  void add(const Node& node, const ir::Scatter& scatter) {
    const Expr count = ir::product(from_.shape(node.inputs[0]));
    const ValueId own = with_own_axis(node.inputs[1]);
    const ValueId positions = builder_.map(DType::I64, builder_.shape(own), [&](ir::BodyBuilder& b, const Index& at) {
      const Scalar position = b.load(own, at);
      return select(b.in_range(b.as_index(position), count), position + b.index(at[0] * count), b.integer(-1));
    });
    const ValueId data = with_own_axis(node.inputs[0]);
    emit(node, scatter, {data, positions, with_own_axis(node.inputs[2])}, own_axis_shape(node.outputs[0]));
  }

  /// The samples' sequences follow each other on the first axis.
  void add(const Node& node, const ir::Update& update) {
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& input : inputs) input = builder_.reshape(with_own_axis(input), folded_shape(input, 0));
    emit(node, update, inputs, folded_shape(node.outputs[0], 0));
  }

  void add_along_rows(const Node& node) {
    emit(node, node.primitive, {with_own_axis(node.inputs[0])}, own_axis_shape(node.outputs[0]));
  }
  void add(const Node& node, const ir::Sort& /*sort*/) { add_along_rows(node); }
  void add(const Node& node, const ir::PrefixScan& /*scan*/) { add_along_rows(node); }
  void add(const Node& node, const ir::Fourier& /*fourier*/) { add_along_rows(node); }
  void add(const Node& node, const ir::Determinant& /*determinant*/) { add_along_rows(node); }

  /// The samples' sequences follow each other on the layer's own batch axis.
  void add(const Node& node, const ir::Recurrence& recurrence) {
    using enum ir::Recurrence::Input;
    require_shared(node, kWeights, kInitial, "takes its weights from the sample");
    const ValueId output = node.outputs[0];
    const Expr sequences = from_.shape(output)[1];
    const auto folded = [&](ValueId value, std::size_t axis) {
      return builder_.move(with_own_axis(value), folded_shape(value, axis), [&](Index at) {
        const Expr sample = at[axis] / sequences;
        at[axis] = at[axis] % sequences;
        return prefixed(sample, at);
      });
    };
    std::vector<ValueId> inputs = node.inputs;
    for (const std::size_t slot : {kProjected, kInitial}) inputs[slot] = folded(inputs[slot], 1);
    if (inputs.size() > kLengths) inputs[kLengths] = folded(inputs[kLengths], 0);
    const ValueId states = builder_.add(recurrence, inputs, {DType::F32, folded_shape(output, 1)});
    set_stack(output, builder_.move(states, own_axis_shape(output), [&](const Index& at) {
      return Index{at[1], at[0] * sequences + at[2], at[3], at[4]};
    }));
  }

  std::vector<bool> batched_among(const std::vector<ValueId>& values) const {
    std::vector<bool> batched;
    for (const ValueId value : values) batched.push_back(stacks_.contains(value));
    return batched;
  }

  /// A batched output has the batch on axis 0, or from `first_scanned` on, after the iteration's axis.
  void emit_control(const Node& node, ir::Primitive primitive, const std::vector<bool>& batched_inputs,
                    const std::vector<bool>& batched_outputs, std::size_t first_scanned) {
    Node result{std::move(primitive), node.inputs, node.outputs, node.defines, node.origins};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (batched_inputs[i]) result.inputs[i] = with_own_axis(node.inputs[i]);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!batched_outputs[i]) continue;
      Shape shape = own_axis_shape(node.outputs[i]);
      if (i >= first_scanned) std::swap(shape[0], shape[1]);
      result.outputs[i] = to_.add_value({from_.dtype(node.outputs[i]), shape});
    }
    const std::vector<ValueId> outputs = result.outputs;
    to_.nodes.push_back(std::move(result));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!batched_outputs[i]) continue;
      std::vector<int> order(to_.shape(outputs[i]).size());
      std::iota(order.begin(), order.end(), 0);
      if (i >= first_scanned) std::swap(order[0], order[1]);
      set_stack(node.outputs[i], builder_.transpose(outputs[i], order));
    }
  }

  void require_ranked(const Node& node, const std::vector<ValueId>& values) const {
    for (const ValueId value : values) {
      if (from_.type(value).kind != ir::Type::Kind::Tensor) refuse(node, "handles values that are not plain tensors");
    }
  }

  void add(const Node& node, const ir::If& branches) {
    require_shared(node, 0, 1, kSteersByData);
    require_ranked(node, node.outputs);
    const std::vector<bool> inputs = batched_among(node.inputs);
    const std::vector<bool> captures(inputs.begin() + 1, inputs.end());
    Stacker taken(branches.then_branch, captures, batch_, true);
    Stacker other(branches.else_branch, captures, batch_, true);
    std::vector<bool> outputs;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      outputs.push_back(taken.is_batched_output(i) || other.is_batched_output(i));
    }
    emit_control(node, ir::If{taken.finish_region(outputs), other.finish_region(outputs)}, inputs, outputs, SIZE_MAX);
  }

  void add(const Node& node, const ir::Loop& loop) {
    require_shared(node, 0, 2, kSteersByData);
    require_ranked(node, node.outputs);
    const auto carried = static_cast<std::size_t>(loop.carried_count);
    // A carried value that starts out shared is batched as soon as one iteration makes it so.
    std::vector<bool> inputs = batched_among(node.inputs);
    while (true) {
      Stacker body(loop.body, inputs, batch_, true);
      if (body.is_batched_output(0)) refuse(node, kSteersByData);
      const std::vector<bool> assumed = inputs;
      std::vector<bool> results{false};
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        results.push_back(body.is_batched_output(1 + i) || (i < carried && inputs[2 + i]));
        if (i < carried) inputs[2 + i] = results.back();
      }
      if (inputs != assumed) continue;
      emit_control(node, ir::Loop{body.finish_region(results), loop.carried_count}, inputs,
                   {results.begin() + 1, results.end()}, carried);
      return;
    }
  }

  static void add(const Node& node, const ir::ReadScalars& /*read*/) { refuse(node, kSizesByData); }
  static void add(const Node& node, const ir::Nms& /*nms*/) { refuse(node, kSizesByData); }
  template <class Other>
  static void add(const Node& node, const Other& /*primitive*/) {
    refuse(node, "runs on the host, one sample at a time");
  }

  const ir::Graph& from_;
  Expr batch_;
  ir::Graph to_;
  ir::Builder builder_{to_};
  std::map<ValueId, ValueId> stacks_;
};

}  // namespace

bool draws_key(const ir::Node& node) {
  const auto* call = node.as<ir::HostCall>();
  return call != nullptr && call->function == "random_key";
}

ir::Graph stack_samples(const ir::Graph& graph, const std::vector<bool>& batched_inputs, const ir::Expr& batch) {
  return Stacker(graph, batched_inputs, batch, false).finish_model();
}

}  // namespace smelt::adapt
