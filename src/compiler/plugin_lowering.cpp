#include "compiler/plugin_lowering.hpp"

#include "runtime/plugins/call.hpp"

namespace smelt::compiler {
namespace {

using onnx::Context;

/// Shows a plugin each size that is not fixed as a negative number of its own, and knows that number again.
class FreeSizes {
 public:
  Dims encode(const ir::Shape& shape) {
    Dims dims;
    for (const ir::Expr& size : shape) {
      dims.push_back(size.is_constant() ? size.constant() : kFirst - kStep * std::ssize(sizes_));
      if (!size.is_constant()) sizes_.push_back(size);
    }
    return dims;
  }

  ir::Shape decode(const Dims& dims, Context& c, std::vector<int>& defines) const {
    ir::Shape shape;
    for (const std::int64_t size : dims) {
      const bool is_copied =
          size <= kFirst && (kFirst - size) % kStep == 0 && (kFirst - size) / kStep < std::ssize(sizes_);
      if (is_copied) {
        shape.push_back(onnx::nth(sizes_, (kFirst - size) / kStep));
      } else {
        shape.push_back(size >= 0 ? ir::Expr(size) : c.new_symbol(defines));
      }
    }
    return shape;
  }

 private:
  // Far apart, so that a plugin's arithmetic on one does not give another.
  static constexpr std::int64_t kFirst = -1'000'000'007;
  static constexpr std::int64_t kStep = 1'000'003;
  ir::Shape sizes_;
};

std::map<std::string, ir::Attribute> attributes_of(const Context& c) {
  std::map<std::string, ir::Attribute> attributes;
  for (const onnx::AttributeProto& named : c.node().attributes) {
    const onnx::AttributeProto* given = c.attribute(named.name);
    if (given == nullptr) continue;
    if (given->tensor || given->graph || given->type) {
      c.unsupported("a plugin cannot take the attribute '{}': pass numbers, strings, or a tensor as an input",
                    named.name);
    }
    if (!given->ints.empty()) attributes[named.name] = given->ints;
    if (!given->floats.empty()) attributes[named.name] = given->floats;
    if (!given->strings.empty()) attributes[named.name] = given->strings;
  }
  return attributes;
}

onnx::Values lower(Context& c, const std::string& name, const SmeltOperator& op) {
  ir::HostCall call{std::string(runtime::kPluginPrefix) + name, attributes_of(c)};
  FreeSizes free_sizes;
  onnx::Values inputs;
  std::vector<runtime::PluginCall::Operand> operands;
  for (int position = 0; position < c.input_count(); ++position) {
    call.sizes.emplace_back(c.has_input(position) ? 1 : 0);
    if (!c.has_input(position)) continue;
    inputs.push_back(c.input(position));
    if (c.dtype(inputs.back()) == DType::String) c.unsupported("a plugin cannot take strings");
    operands.push_back({c.dtype(inputs.back()), free_sizes.encode(c.shape(inputs.back()))});
  }
  std::vector<ir::Type> types;
  std::vector<int> defines;
  for (const auto& output : runtime::PluginCall(op, call, operands, c.node().outputs.size(), "").describe_outputs()) {
    types.push_back({output.dtype, free_sizes.decode(output.shape, c, defines)});
  }
  return c.add_node(std::move(call), inputs, types, defines);
}

}  // namespace

onnx::Registry operators_with(const runtime::Plugins& plugins) {
  onnx::Registry operators = onnx::operators();
  for (const auto& [name, op] : plugins) {
    if (operators.contains({.op_type = name})) {
      fail(ErrorKind::Usage, "a plugin defines {}, which Smelt has already: give it a domain of its own", name);
    }
    operators.add(name, [name = name, op = op](Context& c) { return lower(c, name, *op); });
  }
  return operators;
}

}  // namespace smelt::compiler
