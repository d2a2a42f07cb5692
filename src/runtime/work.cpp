#include "runtime/work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "passes/analysis/precision_name.hpp"
#include "schedule/memory_plan.hpp"

namespace smelt::runtime {
namespace {

using ir::Op;

/// How many points the coordinates in `mask` span.
double points(const Dims& extents, std::uint64_t mask = ~std::uint64_t{0}) {
  double count = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if ((mask >> axis & 1U) != 0) count *= static_cast<double>(extents[axis]);
  }
  return count;
}

Operand operand_of(const schedule::Schedule& schedule, ir::ValueId value, const ir::Bindings& symbols) {
  const schedule::Buffer& buffer = schedule.buffer_of(value);
  return {fmt::format("v{}", value), buffer.dtype, ir::evaluate(schedule.graph.shape(value), symbols),
          buffer.kind == schedule::Buffer::Kind::Constant};
}

double product_flops(const ir::Node& node, const Work& work) {
  const Dims& left = work.inputs[0].shape;
  const Dims& right = work.inputs[1].shape;
  const Dims& result = work.outputs[0].shape;
  if (const auto* conv = node.as<ir::Conv>()) {
    return 2 * points(conv->transposed ? left : result) * points(right, ~std::uint64_t{1});
  }
  if (node.as<ir::MatMul>() != nullptr) return 2 * points(left) * static_cast<double>(right.back());
  return 2 * (points(left) + points(result)) * static_cast<double>(right[2]);
}

Dims body_extents(const ir::Node& node, const Work& work, const ir::Bindings& symbols) {
  Dims extents = work.outputs[0].shape;
  if (node.as<ir::Attention>() != nullptr) extents.back() = work.inputs[1].shape[2];
  if (const auto* map = node.as<ir::Map>()) {
    for (const ir::Expr& size : map->reduced) extents.push_back(ir::evaluate(size, symbols));
  }
  return extents;
}

/// Adds the body's arithmetic to `work`, and returns how many elements it loads from each input.
std::map<std::size_t, double> count_body(const ir::Body& body, const Dims& extents, Work& work) {
  const std::vector<std::uint64_t> masks = ir::coord_masks(body, static_cast<int>(work.outputs[0].shape.size()));
  std::map<std::size_t, double> loads;
  for (std::size_t id = 0; id < masks.size(); ++id) {
    const ir::Instruction& instruction = body.instructions[id];
    if (instruction.op == Op::Load) loads[static_cast<std::size_t>(instruction.operand)] += points(extents, masks[id]);
    if (!is_float(instruction.type) || instruction.op <= Op::Select) continue;
    const bool folds = ir::is_reduction(instruction.op);
    work.flops += points(extents, masks[folds ? static_cast<std::size_t>(instruction.args[0]) : id]);
  }
  return loads;
}

}  // namespace

Work work_of(const schedule::Schedule& schedule, const ir::Node& node, const ir::Bindings& symbols) {
  Work work{.is_product = node.anchor() != nullptr || node.as<ir::Attention>() != nullptr};
  for (const ir::ValueId value : node.inputs) work.inputs.push_back(operand_of(schedule, value, symbols));
  for (const ir::ValueId value : node.outputs) work.outputs.push_back(operand_of(schedule, value, symbols));
  std::map<std::size_t, double> loads;
  if (node.body() != nullptr) loads = count_body(*node.body(), body_extents(node, work, symbols), work);
  if (work.is_product) work.flops += product_flops(node, work);
  if (node.as<ir::PrefixScan>() != nullptr && is_float(work.outputs[0].dtype))
    work.flops = points(work.outputs[0].shape);

  // The kernels of its regions are counted by themselves, and it is they that read what it captures.
  if (!node.regions().empty()) return work;

  double largest = -1;
  const auto count = [&](const Operand& operand, double elements) {
    work.bytes += elements * static_cast<double>(size_of(operand.dtype));
    if (elements > largest) work.precision = passes::precision_name(operand.dtype);
    largest = std::max(largest, elements);
  };
  for (std::size_t i = 0; i < work.outputs.size(); ++i) {
    // Partial sums seldom fill their room, and stay in the cache.
    if (!schedule::is_workspace_of_product(schedule.graph, node, node.outputs[i]))
      count(work.outputs[i], points(work.outputs[i].shape));
  }
  for (std::size_t i = 0; i < work.inputs.size(); ++i) {
    // A chain reads what it has written from shared memory, and a gather only a part of its table.
    const bool is_read =
        is_stored(schedule, node.inputs[i], symbols) && std::ranges::count(node.outputs, node.inputs[i]) == 0;
    const double all = is_read ? points(work.inputs[i].shape) : 0;
    count(work.inputs[i], node.as<ir::Map>() != nullptr && loads.contains(i) ? std::min(all, loads[i]) : all);
  }
  if (work.is_product) work.precision = passes::precision_name(schedule.graph, node);
  return work;
}

}  // namespace smelt::runtime
