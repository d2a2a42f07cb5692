#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "base/fail.hpp"
#include "ir/graph.hpp"

namespace smelt::reference {

/// Errors need not name the node: `call_host` does.
struct HostArguments {
  const ir::Graph& graph;
  const ir::Node& node;
  const ir::HostCall& call;
  std::span<const Value> inputs;  ///< On the host, unless the function only passes tensors on.
  Dims sizes;                     ///< The values of `call.sizes`.

  const Value& input(std::size_t position) const;
  const Tensor& tensor(std::size_t position) const;
  const Sequence& sequence(std::size_t position) const;
  std::span<const std::string> strings(std::size_t position) const;
  DType output_dtype() const { return graph.dtype(node.outputs.at(0)); }

  template <class T>
  const T& attribute(const std::string& name) const {
    const auto found = call.attributes.find(name);
    const T* value = found == call.attributes.end() ? nullptr : std::get_if<T>(&found->second);
    ensure(value != nullptr, "a host call has its attributes");
    return *value;
  }
};

struct HostFunction {
  /// Returns one value for each output of the node.
  std::vector<Value> (*run)(const HostArguments&) = nullptr;
  /// Why it is on the host, for `inspect`.
  std::string_view reason;
  /// It never reads an element, so its tensors may stay on a device.
  bool passes_tensors_on = false;
};

/// Engine files store these functions' names and attributes.
using HostFunctions = std::map<std::string_view, HostFunction>;
void add_sequence_functions(HostFunctions& functions);
void add_string_functions(HostFunctions& functions);
void add_image_functions(HostFunctions& functions);
void add_ngram_functions(HostFunctions& functions);

/// Throws if this release has no function of the node's name.
const HostFunction& host_function_of(const ir::Node& node);

/// Runs a HostCall node, binds the symbols that it defines, and checks its tensors against their types.
std::vector<Value> call_host(const ir::Graph& graph, const ir::Node& node, std::span<const Value> inputs,
                             ir::Bindings& symbols);
/// The second half of `call_host`, for outputs that were made elsewhere.
void accept_outputs(const ir::Graph& graph, const ir::Node& node, std::span<const Value> outputs,
                    ir::Bindings& symbols);

}  // namespace smelt::reference
