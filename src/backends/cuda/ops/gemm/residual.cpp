#include "backends/cuda/ops/gemm/residual.hpp"

#include "backends/cuda/weight_table.hpp"

namespace smelt::backends::cuda {

std::optional<Residual> find_residual(const Lowering& lowering, const GemmView& view) {
  if (view.sums_of_result() != 1) return std::nullopt;
  const ir::Graph& graph = lowering.graph();
  const ir::Body& body = *lowering.node.body();
  const ir::Type& type = graph.type(lowering.result());
  for (int id = 0; id <= body.result(); ++id) {
    if (body[id].op != ir::Op::Load || !ir::dependencies_of(body[id]).empty()) continue;
    const ir::ValueId source = lowering.input(body[id].operand);
    const auto layout = schedule::view_of(lowering.schedule.layout(source), body[id].index, type.shape);
    const DType dtype = graph.dtype(source);
    if (!layout || !is_factor_type(dtype) || size_of(dtype) != size_of(type.dtype) || graph.constant(source)) continue;
    bool repeats = false;
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis)
      repeats |= layout->strides[axis] == 0 && type.shape[axis] != 1;
    if (repeats) continue;
    if (const auto matrices = view.as_matrices(*layout, view.columns(), type.dtype))
      return Residual{id, source, *layout, *matrices};
  }
  return std::nullopt;
}

}  // namespace smelt::backends::cuda
