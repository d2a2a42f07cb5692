#include "compiler/adapt/port_types.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "ir/builder.hpp"

namespace smelt::adapt {
namespace {

/// The type that the port is to get, if that is a change.
std::optional<DType> new_type(const Port& port, const ir::Type& type, const std::map<std::string, DType>& types) {
  const auto found = types.find(port.name);
  if (found == types.end() || found->second == port.dtype) return std::nullopt;
  if (type.kind != ir::Type::Kind::Tensor || port.has_default || port.dtype == DType::String ||
      found->second == DType::String) {
    fail(ErrorKind::Usage,
         "cannot make '{}' {}: only a tensor of numbers with a rank and no default can change its type", port.name,
         name_of(found->second));
  }
  return found->second;
}

}  // namespace

void set_port_types(ir::Model& model, const std::map<std::string, DType>& types) {
  for (const auto& entry : types) {
    const auto has = [&](const std::vector<Port>& ports) {
      return std::ranges::count(ports, entry.first, &Port::name);
    };
    if (has(model.inputs) + has(model.outputs) == 0) {
      fail(ErrorKind::Usage, "the model has no input or output '{}' to give a type", entry.first);
    }
  }
  ir::Graph& graph = model.graph;
  ir::Builder builder(graph);
  std::vector<ir::Node> nodes = std::exchange(graph.nodes, {});
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    const ir::ValueId original = graph.inputs[i];
    const std::optional<DType> dtype = new_type(model.inputs[i], graph.type(original), types);
    if (!dtype) continue;
    builder.set_origins({fmt::format("input '{}'", model.inputs[i].name)});
    graph.inputs[i] = graph.add_value({model.inputs[i].dtype = *dtype, graph.shape(original)});
    builder.cast(graph.inputs[i], graph.dtype(original));
    graph.nodes.back().outputs = {original};
  }
  std::ranges::move(nodes, std::back_inserter(graph.nodes));
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    const std::optional<DType> dtype = new_type(model.outputs[i], graph.type(graph.outputs[i]), types);
    if (!dtype) continue;
    builder.set_origins({fmt::format("output '{}'", model.outputs[i].name)});
    graph.outputs[i] = builder.cast(graph.outputs[i], model.outputs[i].dtype = *dtype);
  }
}

}  // namespace smelt::adapt
