#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "onnx/context.hpp"

namespace smelt::onnx {

/// Appends the primitives for one node and returns its outputs. Trailing outputs that the node does not want may be
/// left off.
using Lowering = std::function<Values(Context&)>;

/// The lowering of each operator. One outside the default domain is named as in "com.microsoft.Gelu".
class Registry {
 public:
  void add(const std::string& name, Lowering lowering);
  /// For an operator with one output.
  void add(const std::string& name, std::function<ValueId(Context&)> lowering);

  bool contains(const NodeProto& node) const { return lowerings_.contains(qualified_name(node)); }
  std::vector<std::string> names() const;
  Values lower(Context& context) const { return lowerings_.at(qualified_name(context.node()))(context); }

  static std::string qualified_name(const NodeProto& node);

 private:
  std::map<std::string, Lowering> lowerings_;
};

/// All the families of ops/families.hpp.
const Registry& operators();

}  // namespace smelt::onnx
