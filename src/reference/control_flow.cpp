#include "reference/control_flow.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/stop.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

void bind_symbol(int symbol, std::int64_t value, ir::Bindings& symbols) {
  const auto id = static_cast<std::size_t>(symbol);
  if (id >= symbols.size()) symbols.resize(id + 1);
  symbols[id] = value;
}

// The first dimension that is the symbol alone. An empty optional has none, so its sizes are 0.
std::int64_t size_for(int symbol, const ir::Graph& graph, std::span<const ir::ValueId> ids,
                      std::span<const Value> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const ir::Shape& shape = graph.shape(ids[i]);
    const auto* tensor = std::get_if<Tensor>(&values[i]);
    if (tensor == nullptr || tensor->shape().size() != shape.size()) continue;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const ir::Atom* atom = shape[axis].as_atom();
      if (atom != nullptr && atom->kind == ir::AtomKind::Symbol && atom->id == symbol) return tensor->shape()[axis];
    }
  }
  return 0;
}

std::int64_t read_one(const ir::Node& node, const Value& value, const char* what, RegionRunner& runner) {
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || tensor->element_count() != 1) {
    fail(ErrorKind::Input, "{}: the {} must be a tensor of one element", describe(node), what);
  }
  return element(runner.to_host(*tensor), 0).as_integer();
}

Tensor scalar_tensor(DType dtype, std::int64_t value) {
  Tensor tensor(dtype, {});
  store(dtype, tensor.data(), 0, Register::of_integer(value), DType::I64);
  return tensor;
}

Tensor stack_scanned(const ir::Node& node, const std::vector<Tensor>& slices, RegionRunner& runner) {
  Dims shape = slices.front().shape();
  for (const Tensor& slice : slices) {
    if (slice.shape() == shape) continue;
    fail(ErrorKind::Input, "{}: a scan output must keep its shape, but went from {} to {}", describe(node),
         to_string(shape), to_string(slice.shape()));
  }
  shape.insert(shape.begin(), std::ssize(slices));
  return runner.stack(slices, slices.front().dtype(), shape);
}

std::vector<Value> run_loop(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
                            ir::Bindings& symbols, RegionRunner& runner) {
  const auto& loop = std::get<ir::Loop>(node.primitive);
  const auto carried = static_cast<std::size_t>(loop.carried_count);
  const std::int64_t limit = read_one(node, inputs[0], "trip count", runner);
  bool proceeds = read_one(node, inputs[1], "condition", runner) != 0;
  std::vector<Value> state(inputs.begin(), inputs.end());
  state[1] = scalar_tensor(DType::Bool, 1);
  std::vector<std::vector<Tensor>> scanned(node.outputs.size() - carried);
  for (std::int64_t iteration = 0; proceeds && iteration < limit; ++iteration) {
    check_stop();
    state[0] = scalar_tensor(DType::I64, iteration);
    std::vector<Value> results = runner.run(loop.body, state, symbols);
    proceeds = read_one(node, results[0], "condition", runner) != 0;
    for (std::size_t i = 0; i < carried; ++i) state[2 + i] = std::move(results[1 + i]);
    for (std::size_t i = 0; i < scanned.size(); ++i) scanned[i].push_back(std::get<Tensor>(results[1 + carried + i]));
  }

  std::vector<Value> outputs(state.begin() + 2, state.begin() + 2 + loop.carried_count);
  // An empty stack takes its shape from the symbols; those that no carried value gives become 0.
  bind_outputs(graph, node, outputs, symbols);
  for (const std::vector<Tensor>& slices : scanned) {
    const ir::Type& type = graph.type(node.outputs[outputs.size()]);
    Dims empty{0};
    for (std::size_t axis = 1; slices.empty() && axis < type.shape.size(); ++axis) {
      empty.push_back(ir::evaluate(type.shape[axis], symbols));
    }
    outputs.emplace_back(slices.empty() ? runner.stack({}, type.dtype, empty) : stack_scanned(node, slices, runner));
  }
  return outputs;
}

}  // namespace

std::string describe(const ir::Node& node) {
  std::string text;
  for (const std::string& origin : node.origins) text += (text.empty() ? "" : ", ") + origin;
  return text.empty() ? std::string(name_of(node.primitive)) : text;
}

void bind_inputs(const ir::Graph& graph, std::span<const Value> inputs, ir::Bindings& symbols) {
  for (const int symbol : graph.defines) bind_symbol(symbol, size_for(symbol, graph, graph.inputs, inputs), symbols);
}

void bind_outputs(const ir::Graph& graph, const ir::Node& node, std::span<const Value> outputs, ir::Bindings& symbols) {
  for (const int symbol : node.defines) bind_symbol(symbol, size_for(symbol, graph, node.outputs, outputs), symbols);
}

void read_scalars(const ir::Node& node, const Tensor& scalars, ir::Bindings& symbols) {
  if (scalars.element_count() < std::ssize(node.defines)) {
    fail(ErrorKind::Input, "{}: expected {} values but got {}", describe(node), node.defines.size(),
         scalars.element_count());
  }
  std::int64_t position = 0;
  for (const int symbol : node.defines) bind_symbol(symbol, element(scalars, position++).as_integer(), symbols);
}

void require(const ir::Node& node, const ir::Bindings& symbols) {
  const auto& requirement = std::get<ir::Require>(node.primitive);
  if (ir::evaluate(requirement.condition, symbols) >= 0) return;
  std::string message = requirement.message;
  for (const ir::Expr& shown : requirement.shown) {
    const std::size_t at = message.find("{}");
    if (at != std::string::npos) message.replace(at, 2, std::to_string(ir::evaluate(shown, symbols)));
  }
  throw Error(ErrorKind::Input, node.origins.empty() ? message : describe(node) + ": " + message);
}

Tensor RegionRunner::stack(std::span<const Tensor> slices, DType dtype, const Dims& shape) {
  return evaluate_primitive({ir::Node{}, slices, {}, dtype, shape}, ir::Concat{0});
}

std::vector<Value> run_control_flow(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
                                    ir::Bindings& symbols, RegionRunner& runner) {
  std::vector<Value> outputs;
  if (const auto* branches = node.as<ir::If>()) {
    const bool holds = read_one(node, inputs[0], "condition", runner) != 0;
    outputs = runner.run(holds ? branches->then_branch : branches->else_branch, inputs.subspan(1), symbols);
  } else {
    outputs = run_loop(graph, node, inputs, symbols, runner);
  }
  bind_outputs(graph, node, outputs, symbols);
  return outputs;
}

}  // namespace smelt::reference
