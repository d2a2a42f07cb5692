#include "runtime/plugins/call.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace smelt::runtime {

PluginCall::PluginCall(const SmeltOperator& op, const ir::HostCall& call, std::span<const Operand> inputs,
                       std::size_t output_count, std::string label)
    : op_(op), label_(std::move(label)), outputs_(output_count) {
  for (const auto& [name, value] : call.attributes) add_attribute(name, value);
  auto input = inputs.begin();
  for (const ir::Expr& is_present : call.sizes) {
    SmeltTensor& tensor = inputs_.emplace_back();
    if (is_present == 0) continue;
    ensure(input != inputs.end(), "a custom operator has its inputs");
    if (input->shape.size() > SMELT_MAX_RANK) {
      fail(ErrorKind::Unsupported, "{}a plugin takes tensors of rank {} at most", label_, SMELT_MAX_RANK);
    }
    tensor = {static_cast<std::int32_t>(input->dtype), static_cast<std::int32_t>(input->shape.size()), {}, input->data};
    std::ranges::copy(input->shape, std::begin(tensor.shape));
    ++input;
  }
}

void PluginCall::add_attribute(const std::string& name, const ir::Attribute& value) {
  if (const auto* ints = std::get_if<Dims>(&value)) {
    attributes_.push_back({.name = name.c_str(), .count = ints->size(), .ints = ints->data()});
  } else if (const auto* floats = std::get_if<std::vector<double>>(&value)) {
    attributes_.push_back({.name = name.c_str(), .count = floats->size(), .floats = floats->data()});
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
    std::vector<const char*>& pointers = strings_.emplace_back();
    for (const std::string& text : *texts) pointers.push_back(text.c_str());
    attributes_.push_back({.name = name.c_str(), .count = pointers.size(), .strings = pointers.data()});
  }
}

SmeltCall PluginCall::view(std::span<const Value> outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs_[i].data = std::get<Tensor>(outputs[i]).data();
  return {attributes_.size(), attributes_.data(), inputs_.size(), inputs_.data(), outputs_.size(), outputs_.data()};
}

void PluginCall::check(const char* message) const {
  if (message != nullptr) fail(ErrorKind::Input, "{}its plugin says: {}", label_, message);
}

std::vector<PluginCall::Operand> PluginCall::describe_outputs() {
  std::vector<SmeltTensor> without_data = inputs_;
  for (SmeltTensor& input : without_data) input.data = nullptr;
  SmeltCall call = view({});
  call.inputs = without_data.data();
  check(op_.describe_outputs(&call));
  std::vector<Operand> described;
  for (const SmeltTensor& output : outputs_) {
    const std::optional<DType> dtype = dtype_numbered(output.dtype);
    if (!dtype || dtype == DType::String || output.rank < 0 || output.rank > SMELT_MAX_RANK) {
      fail(ErrorKind::Model, "{}its plugin gave output {} no numeric type or no valid rank", label_, described.size());
    }
    described.push_back({*dtype, Dims(std::begin(output.shape), std::begin(output.shape) + output.rank)});
  }
  return described;
}

void PluginCall::run_cpu(std::span<const Value> outputs) {
  const SmeltCall call = view(outputs);
  check(op_.run_cpu(&call));
}

void PluginCall::run_cuda(std::span<const Value> outputs, void* stream) {
  const SmeltCall call = view(outputs);
  check(op_.run_cuda(&call, stream));
}

}  // namespace smelt::runtime
