#include "passes/fusion/fuse_quantizers.hpp"

#include <algorithm>

#include "ir/analysis.hpp"
#include "ir/body_builder.hpp"
#include "passes/analysis/invert.hpp"
#include "passes/analysis/saturation.hpp"
#include "passes/origins.hpp"

namespace smelt::passes {
namespace {

using ir::Index;
using ir::Node;
using ir::Scalar;
using ir::ValueId;

// The one load of data of a Map that quantises and has no reduction; else null.
const ir::Instruction* quantized_load(const ir::Graph& graph, const Node& node) {
  if (node.as<ir::Map>() == nullptr) return nullptr;
  const ir::Body& body = *node.body();
  if (!saturated_steps(body, body.result()) || body[body.result()].dtype != graph.dtype(node.outputs.front()))
    return nullptr;
  const ir::Instruction* found = nullptr;
  for (const ir::Instruction& instruction : body.instructions) {
    if (ir::is_reduction(instruction.op)) return nullptr;
    if (instruction.op != ir::Op::Load || graph.constant(node.inputs[static_cast<std::size_t>(instruction.operand)]))
      continue;
    if (found != nullptr || !ir::dependencies_of(instruction).empty()) return nullptr;
    found = &instruction;
  }
  return found;
}

bool absorb(Node& attention, const Node& quantizer, ValueId quantized) {
  const ir::Body& body = *quantizer.body();
  const auto [source, scale] = without_scale(body, saturated_steps(body, body.result()).value());
  if (body[source].op != ir::Op::Load) return false;
  std::get<ir::Attention>(attention.primitive).result_scale = scale;
  attention.outputs = {quantized};
  return true;
}

// `inverse` gives the quantiser's coordinates in terms of the Map's.
void absorb(const ir::Graph& graph, Node& map, const Node& quantizer, const Index& inverse, ValueId quantized) {
  const ValueId value = map.outputs.front();
  auto& primitive = std::get<ir::Map>(map.primitive);
  ir::Shape extents = graph.shape(value);
  extents.insert(extents.end(), primitive.reduced.begin(), primitive.reduced.end());
  ir::BodyBuilder builder(graph);
  const Scalar stored = cast(builder.splice(primitive.body, map.inputs, ir::coords_of(extents)), graph.dtype(value));
  // The quantiser needs all of the Map's body, which comes first and so keeps its numbers.
  const int side_result = builder.finish(stored).body.result();
  const auto hook = [&](ValueId read, const Index&, std::optional<Scalar>) {
    return read == value ? std::optional(stored) : std::nullopt;
  };
  auto [body, operands] =
      builder.finish(builder.splice(*quantizer.body(), quantizer.inputs, inverse, std::nullopt, hook));
  primitive = {std::move(body), primitive.reduced, ir::Map::Role::Plain, {side_result}};
  map.inputs = std::move(operands);
  map.outputs = {quantized, value};
}

}  // namespace

void fuse_quantizers(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  for (Node& quantizer : graph.nodes) {
    const ir::Instruction* load = quantized_load(graph, quantizer);
    if (load == nullptr) continue;
    const ValueId value = quantizer.inputs[static_cast<std::size_t>(load->operand)];
    const ValueId result = quantizer.outputs.front();
    if (uses.producer(value) < 0 || !is_float(graph.dtype(value))) continue;
    Node& producer = graph.nodes[static_cast<std::size_t>(uses.producer(value))];
    const auto inverse = invert(load->index, graph.shape(result), graph.shape(value));
    if (!inverse || producer.outputs != std::vector{value}) continue;
    const bool is_map = producer.as<ir::Map>() != nullptr && ir::movement_of(graph, producer) == nullptr;
    if (!is_map && (producer.as<ir::Attention>() == nullptr || uses.sole_user(value) < 0)) continue;

    const ValueId quantized = graph.add_value({graph.dtype(result), graph.shape(value)});
    if (is_map) {
      absorb(graph, producer, quantizer, *inverse, quantized);
    } else if (!absorb(producer, quantizer, quantized)) {
      continue;
    }
    add_origins(producer, quantizer);
    ir::BodyBuilder viewer(graph);
    auto view = viewer.finish(viewer.load(quantized, load->index));
    quantizer.primitive = ir::Map{std::move(view.body)};
    quantizer.inputs = std::move(view.operands);
  }
}

}  // namespace smelt::passes
