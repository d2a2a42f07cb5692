#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"
#include "smelt/plugin.h"

namespace smelt::runtime {

/// One node in the form that a plugin reads. It points into the HostCall that it is made from.
class PluginCall {
 public:
  struct Operand {
    DType dtype = DType::F32;
    Dims shape;
    void* data = nullptr;
  };

  /// `inputs` are those that the node has. `label` starts each error's message.
  PluginCall(const SmeltOperator& op, const ir::HostCall& call, std::span<const Operand> inputs,
             std::size_t output_count, std::string label);

  std::vector<Operand> describe_outputs();
  /// These two need the outputs that were described, with their memory.
  void run_cpu(std::span<const Value> outputs);
  void run_cuda(std::span<const Value> outputs, void* stream);

 private:
  void add_attribute(const std::string& name, const ir::Attribute& value);
  SmeltCall view(std::span<const Value> outputs);
  void check(const char* message) const;

  const SmeltOperator& op_;
  std::string label_;
  std::vector<SmeltAttribute> attributes_;
  std::vector<std::vector<const char*>> strings_;
  std::vector<SmeltTensor> inputs_;
  std::vector<SmeltTensor> outputs_;
};

}  // namespace smelt::runtime
