#include "reference/host/host_calls.hpp"

#include <random>

#include "reference/control_flow.hpp"

namespace smelt::reference {
namespace {

std::vector<Value> random_key(const HostArguments& /*arguments*/) {
  // Not a generator in memory, which a forked process would share with its parent.
  thread_local std::random_device source;
  const Tensor key(DType::U64, {});
  key.elements<std::uint64_t>()[0] = std::uniform_int_distribution<std::uint64_t>()(source);
  return {key};
}

}  // namespace

const Value& HostArguments::input(std::size_t position) const {
  ensure(position < inputs.size(), "a host call has its inputs");
  return inputs[position];
}

const Tensor& HostArguments::tensor(std::size_t position) const {
  const auto* found = std::get_if<Tensor>(&input(position));
  if (found == nullptr) fail(ErrorKind::Input, "its input {} holds no tensor", position);
  return *found;
}

const Sequence& HostArguments::sequence(std::size_t position) const {
  const auto* found = std::get_if<Sequence>(&input(position));
  if (found == nullptr) fail(ErrorKind::Input, "its input {} holds no sequence", position);
  return *found;
}

std::span<const std::string> HostArguments::strings(std::size_t position) const {
  ensure(tensor(position).dtype() == DType::String, "a function of strings is given strings");
  return tensor(position).elements<const std::string>();
}

const HostFunction& host_function_of(const ir::Node& node) {
  static const HostFunctions kFunctions = [] {
    HostFunctions functions;
    functions["random_key"] = {random_key, "the host draws one key for each run; the device makes the numbers"};
    add_sequence_functions(functions);
    add_string_functions(functions);
    add_image_functions(functions);
    add_ngram_functions(functions);
    return functions;
  }();
  const std::string& name = std::get<ir::HostCall>(node.primitive).function;
  const auto found = kFunctions.find(name);
  if (found == kFunctions.end()) {
    fail(ErrorKind::Unsupported, "{}: this release has no host function '{}'; upgrade Smelt", describe(node), name);
  }
  return found->second;
}

std::vector<Value> call_host(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
                             ir::Bindings& symbols) {
  const auto& call = std::get<ir::HostCall>(node.primitive);
  const HostFunction& function = host_function_of(node);
  std::vector<Value> outputs;
  try {
    outputs = function.run({graph, node, call, inputs, ir::evaluate(call.sizes, symbols)});
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", describe(node), error.what());
  }
  accept_outputs(graph, node, outputs, symbols);
  return outputs;
}

void accept_outputs(const ir::Graph& graph, const ir::Node& node, std::span<const Value> outputs,
                    ir::Bindings& symbols) {
  ensure(outputs.size() == node.outputs.size(), "a host function gives one value for each output");
  bind_outputs(graph, node, outputs, symbols);
  // Kernels trust a value's type, but a sequence that a caller feeds may hold any shapes.
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const ir::Type& type = graph.type(node.outputs[i]);
    if (type.kind != ir::Type::Kind::Tensor) continue;
    const auto* tensor = std::get_if<Tensor>(&outputs[i]);
    if (tensor == nullptr) fail(ErrorKind::Input, "{}: expected a tensor", describe(node));
    if (tensor->shape().size() != type.shape.size()) {
      fail(ErrorKind::Input, "{}: the model expects a tensor of rank {}, but got one of {}", describe(node),
           type.rank(), to_string(tensor->shape()));
    }
    const Dims shape = ir::evaluate(type.shape, symbols);
    if (tensor->dtype() != type.dtype || tensor->shape() != shape) {
      fail(ErrorKind::Input, "{}: the model expects a {} tensor of {}, but got a {} one of {}", describe(node),
           name_of(type.dtype), to_string(shape), name_of(tensor->dtype()), to_string(tensor->shape()));
    }
  }
}

}  // namespace smelt::reference
