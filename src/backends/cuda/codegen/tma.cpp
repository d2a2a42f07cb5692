#include "backends/cuda/codegen/tma.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// Nothing if it is no more than the result's own elements.
std::optional<schedule::Access> spilling_store(const Lowering& lowering, int axis, const Expr& columns) {
  const std::int64_t pitch = tma_pitch(lowering.result_dtype());
  if (ir::is_multiple(columns, pitch)) return std::nullopt;
  schedule::Access access = schedule::access_to(lowering.schedule, lowering.result(), /*writes=*/true);
  const Expr extent = std::exchange(access.counts[static_cast<std::size_t>(axis)], 1);
  access.run *= extent - columns + ir::round_up(columns, pitch);
  return access;
}

}  // namespace

bool suits_tma(const schedule::Layout& layout, const ir::Shape& shape, std::size_t innermost, DType dtype) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& stride = layout.strides[axis];
    if (shape[axis] != 1 && (axis == innermost ? stride != 1 : !ir::is_multiple(stride, tma_pitch(dtype))))
      return false;
  }
  return ir::is_multiple(layout.offset, tma_pitch(dtype));
}

schedule::Demand tma_demand(schedule::AxisOrder order, DType dtype) {
  const auto innermost = static_cast<std::size_t>(order.back());
  return {std::move(order), tma_pitch(dtype), [=](const schedule::Layout& layout, const ir::Shape& shape) {
            return suits_tma(layout, shape, innermost, dtype);
          }};
}

std::string tma_load_for(const Lowering& lowering, ir::ValueId input) {
  // A smaller one crowds nothing out, and most of a larger one has left the cache before it is read.
  constexpr double kLeastShareOfCache = 0.08;
  constexpr double kMostShareOfCache = 0.6;
  const schedule::Schedule& schedule = lowering.schedule;
  const std::int64_t bytes = lowering.likely(ir::product(lowering.graph().shape(input))) *
                             static_cast<std::int64_t>(size_of(lowering.graph().dtype(input)));
  const double share = static_cast<double>(bytes) / lowering.compilation.target.l2_bytes;
  if (share < kLeastShareOfCache || share > kMostShareOfCache) return "tma_load";
  const auto shares_buffer = [&](ir::ValueId value) {
    return schedule.layout(value).buffer == schedule.layout(input).buffer;
  };
  const std::span nodes(lowering.graph().nodes);
  const auto is_reader = [&](const ir::Node& node) { return std::ranges::any_of(node.inputs, shares_buffer); };
  const auto last = std::ranges::find_if(nodes.rbegin(), nodes.rend(), is_reader);
  return last != nodes.rend() && &*last == &lowering.node ? "tma_load_last" : "tma_load";
}

bool tma_may_store(const Lowering& lowering, int axis, const Expr& columns) {
  const std::optional<schedule::Access> store = spilling_store(lowering, axis, columns);
  return !store || schedule::spoils_nothing(lowering.schedule, lowering.node, *store);
}

void note_tma_store(KernelWriter& writer, int axis, const Expr& columns) {
  if (auto store = spilling_store(writer.lowering(), axis, columns)) writer.note_access(std::move(*store));
}

}  // namespace smelt::backends::cuda
