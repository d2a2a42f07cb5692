#include "reference/evaluate.hpp"

#include <utility>

#include "base/fail.hpp"
#include "reference/control_flow.hpp"
#include "reference/host/host_calls.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

class HostRunner : public RegionRunner {
 public:
  std::vector<Value> run(const ir::Graph& region, std::span<const Value> inputs, ir::Bindings& symbols) override {
    return evaluate(region, inputs, symbols);
  }
};

// A back end trusts a value's type, so the oracle does not.
const Tensor& checked_input(const ir::Node& node, const ir::Type& type, const Value& value,
                            const ir::Bindings& symbols) {
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) fail(ErrorKind::Input, "{}: expected a tensor", describe(node));
  const Dims shape = ir::evaluate(type.shape, symbols);
  if (tensor->dtype() != type.dtype || tensor->shape() != shape) {
    fail(ErrorKind::Input, "{}: expected a {} tensor of {} but got a {} one of {}", describe(node), name_of(type.dtype),
         to_string(shape), name_of(tensor->dtype()), to_string(tensor->shape()));
  }
  return *tensor;
}

Tensor compute(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
               const ir::Bindings& symbols) {
  std::vector<Tensor> tensors;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    tensors.push_back(checked_input(node, graph.type(node.inputs[i]), inputs[i], symbols));
  }
  const ir::Type& type = graph.type(node.outputs[0]);
  const Call call{node, tensors, symbols, type.dtype, ir::evaluate(type.shape, symbols)};
  return std::visit(
      [&](const auto& primitive) -> Tensor {
        if constexpr (requires { evaluate_primitive(call, primitive); }) {
          return evaluate_primitive(call, primitive);
        } else {
          fail(ErrorKind::Internal, "{} computes no tensor", describe(node));
        }
      },
      node.primitive);
}

}  // namespace

std::vector<Value> evaluate_node(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
                                 ir::Bindings& symbols) {
  ensure(inputs.size() == node.inputs.size(), "a node is given one value for each input");
  if (node.as<ir::HostCall>() != nullptr) return call_host(graph, node, inputs, symbols);
  if (!node.regions().empty()) {
    HostRunner runner;
    return run_control_flow(graph, node, inputs, symbols, runner);
  }
  if (node.as<ir::Require>() != nullptr) {
    require(node, symbols);
    return {};
  }
  if (node.as<ir::ReadScalars>() != nullptr) {
    read_scalars(node, std::get<Tensor>(inputs[0]), symbols);
    return {};
  }
  return {compute(graph, node, inputs, symbols)};
}

std::vector<Value> evaluate(const ir::Graph& graph, std::span<const Value> inputs, ir::Bindings& symbols) {
  ensure(inputs.size() == graph.inputs.size(), "a graph is given one value for each input");
  bind_inputs(graph, inputs, symbols);
  std::vector<Value> values(graph.values.size());
  std::vector<int> reads_left(graph.values.size());
  for (const ir::Node& node : graph.nodes) {
    for (const ir::ValueId id : node.inputs) ++reads_left[static_cast<std::size_t>(id)];
  }
  for (const ir::ValueId id : graph.outputs) ++reads_left[static_cast<std::size_t>(id)];

  const auto write = [&](std::span<const ir::ValueId> ids, std::span<const Value> given) {
    for (std::size_t i = 0; i < ids.size(); ++i) values[static_cast<std::size_t>(ids[i])] = given[i];
  };
  // The last read of a value frees it.
  const auto read = [&](std::span<const ir::ValueId> ids) {
    std::vector<Value> found;
    for (const ir::ValueId id : ids) {
      const auto slot = static_cast<std::size_t>(id);
      found.push_back(graph.constant(id) != nullptr ? *graph.constant(id) : values[slot]);
      if (--reads_left[slot] == 0) values[slot] = {};
    }
    return found;
  };
  write(graph.inputs, inputs);
  for (const ir::Node& node : graph.nodes) write(node.outputs, evaluate_node(graph, node, read(node.inputs), symbols));
  return read(graph.outputs);
}

}  // namespace smelt::reference
