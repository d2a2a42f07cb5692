#include "onnx/registry.hpp"

#include "onnx/ops/families.hpp"
#include "smelt/operators.hpp"

namespace smelt::onnx {

void Registry::add(const std::string& name, Lowering lowering) {
  ensure(lowerings_.emplace(name, std::move(lowering)).second, "an operator is registered once");
}

void Registry::add(const std::string& name, std::function<ValueId(Context&)> lowering) {
  add(name, Lowering([single = std::move(lowering)](Context& context) { return Values{single(context)}; }));
}

std::vector<std::string> Registry::names() const {
  std::vector<std::string> all;
  all.reserve(lowerings_.size());
  for (const auto& entry : lowerings_) all.push_back(entry.first);
  return all;
}

std::string Registry::qualified_name(const NodeProto& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

const Registry& operators() {
  static const Registry registry = [] {
    Registry all;
    add_all_families(all);
    return all;
  }();
  return registry;
}

}  // namespace smelt::onnx

std::vector<std::string> smelt::supported_operators() { return onnx::operators().names(); }
