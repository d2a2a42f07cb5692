#include "onnx/input_sizes.hpp"

#include <set>

namespace smelt::onnx {
namespace {

// Converters write these for any free dimension, so they do not even hint that two are equal.
bool is_placeholder(const std::string& name) {
  return name.empty() || name == "?" || name == "*" || name == "None" || name == "-1";
}

}  // namespace

ir::Expr InputSizes::symbol_for(const Port& port, std::size_t axis) {
  const std::string& name = port.shape.value()[axis].name;
  if (is_placeholder(name)) return state_.new_symbol();
  std::optional<std::int64_t> size;
  if (const auto given = shapes_.find(port.name); given != shapes_.end() && axis < given->second.size()) {
    size = given->second[axis];
  }
  std::vector<Symbol>& namesakes = by_name_[name];
  for (Symbol& symbol : namesakes) {
    if (state_.unties_names || (size && symbol.likely_size && size != symbol.likely_size)) continue;
    if (size) symbol.likely_size = size;
    return symbol.expr;
  }
  namesakes.push_back({state_.new_symbol(ir::kDimensionBounds, name), size});
  return namesakes.back().expr;
}

bool repeats_a_name(const GraphProto& graph) {
  std::set<std::string> names;
  for (const ValueInfoProto& input : graph.inputs) {
    if (!input.port.shape || input.port.is_sequence || input.port.is_optional) continue;
    for (const PortDim& dim : *input.port.shape) {
      if (dim.size < 0 && !is_placeholder(dim.name) && !names.insert(dim.name).second) return true;
    }
  }
  return false;
}

}  // namespace smelt::onnx
