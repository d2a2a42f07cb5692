#include "compiler/adapt/rebatch.hpp"

#include <algorithm>
#include <array>

#include "compiler/adapt/one_sample.hpp"
#include "compiler/adapt/refusal.hpp"
#include "compiler/adapt/stack_samples.hpp"
#include "ir/analysis.hpp"
#include "passes/pipeline.hpp"

namespace smelt::adapt {
namespace {

using ir::ValueId;

bool has_axes(const ir::Type& type) { return type.kind == ir::Type::Kind::Tensor && type.rank() > 0; }
bool starts_with(const ir::Type& type, const ir::Expr& size) { return has_axes(type) && type.shape[0] == size; }

/// By value: whether it depends on a batched input, or on random numbers.
std::vector<bool> find_batched(const ir::Graph& graph, const std::vector<bool>& batched_inputs) {
  std::vector<bool> batched(graph.values.size());
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) batched[graph.inputs[i]] = batched_inputs[i];
  for (const ir::Node& node : graph.nodes) {
    const bool reads_batch = std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return batched[input]; });
    for (const ValueId output : node.outputs) batched[output] = reads_batch || draws_key(node);
  }
  return batched;
}

/// A window may have a side of 1 too, so only operators that name the axes they reduce count.
bool reduces_named_axes(const ir::Node& node) {
  constexpr std::array kPrefixes{"Reduce",  "Softmax",         "LogSoftmax",         "ArgM",
                                 "Hardmax", "LpNormalization", "BatchNormalization", "MeanVarianceNormalization"};
  return !node.origins.empty() &&
         std::ranges::any_of(kPrefixes, [&](const char* prefix) { return node.origins[0].starts_with(prefix); });
}

/// At batch 1, a node that works along the batch axis does nothing, so it is unclear what it should do to several.
void refuse_work_along_batch(const ir::Graph& graph, const std::vector<bool>& batched) {
  const auto ones = [](const ir::Shape& shape) { return std::ranges::count(shape, ir::Expr(1)); };
  for (const ir::Node& node : graph.nodes) {
    if (node.inputs.empty() || !batched[node.inputs[0]] || !has_axes(graph.type(node.inputs[0]))) continue;
    const ir::Shape& shape = graph.shape(node.inputs[0]);
    const auto* map = node.as<ir::Map>();
    const bool reduces = map != nullptr && shape[0] == 1 && ones(map->reduced) == ones(shape);
    const bool scans = (node.as<ir::Sort>() || node.as<ir::PrefixScan>()) && shape.back() == 1 && ones(shape) == 1;
    if ((reduces && reduces_named_axes(node)) || scans) refuse(node, kMixesSamples);
  }
}

/// The last node on the way to `output` that takes the batch off the first axis.
const ir::Node& where_batch_is_lost(const ir::Graph& graph, const std::vector<bool>& batched, ValueId output,
                                    const ir::Expr& batch) {
  const ir::UseIndex uses(graph);
  while (true) {
    const ir::Node& node = graph.nodes[static_cast<std::size_t>(uses.producer(output))];
    if (draws_key(node)) return node;
    for (const ValueId input : node.inputs) {
      if (!batched[input]) continue;
      if (starts_with(graph.type(input), batch)) return node;
      output = input;
    }
  }
}

std::string unused_name(const std::vector<std::string>& names) {
  std::string name = "batch";
  while (std::ranges::count(names, name) > 0) name += '_';
  return name;
}

}  // namespace

bool rebatch(ir::Model& model) {
  ir::Graph& graph = model.graph;
  std::optional<ir::Expr> fixed;
  std::vector<bool> batched_inputs;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const ir::Type& type = graph.type(graph.inputs[i]);
    const bool may_be_batched = has_axes(type) && !model.inputs[i].has_default;
    if (may_be_batched && !fixed) fixed = type.shape[0];
    batched_inputs.push_back(may_be_batched && starts_with(type, *fixed));
  }
  if (!fixed || *fixed == 0) fail(ErrorKind::Unsupported, "cannot free the batch: no input has a batch dimension");
  if (!fixed->is_constant()) return false;

  passes::optimize(model);  // What is constant must be seen to be.
  const std::vector<bool> batched = find_batched(graph, batched_inputs);
  const int id = static_cast<int>(model.symbol_names.size());
  if (*fixed == 1) refuse_work_along_batch(graph, batched);
  ir::Graph sample = *fixed == 1 ? graph : one_sample(graph, batched_inputs, fixed->constant(), id);
  sample = stack_samples(sample, batched_inputs, ir::Expr::symbol(id));
  const PortDim free{-1, model.symbol_names.emplace_back(unused_name(model.symbol_names))};
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    if (!batched[graph.outputs[i]]) continue;
    const ir::Type& type = graph.type(graph.outputs[i]);
    if (!starts_with(type, *fixed) || sample.type(sample.outputs[i]).rank() != type.rank()) {
      refuse(where_batch_is_lost(graph, batched, graph.outputs[i], *fixed),
             fmt::format("leaves output '{}' without the batch as its first axis", model.outputs[i].name));
    }
    model.outputs[i].shape->front() = free;
  }
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    if (batched_inputs[i]) model.inputs[i].shape->front() = free;
  }
  graph = std::move(sample);
  graph.defines.push_back(id);
  return true;
}

}  // namespace smelt::adapt
