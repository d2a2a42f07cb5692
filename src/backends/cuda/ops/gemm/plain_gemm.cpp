#include <algorithm>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"
#include "passes/analysis/contraction.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// As in plain_gemm.cuh.
constexpr int kTile = 64;
constexpr int kThreads = 256;

ir::Index batch_index(Code& code, const GemmView& view) {
  return ir::unflatten(code.coordinate("batch", view.batches()), view.batch_shape());
}

// Constant factors are stored with the columns innermost, as neighbouring threads read them.
Operand factor_operand(KernelWriter& writer, int slot) {
  const Lowering& lowering = writer.lowering();
  const ir::ValueId value = lowering.input(slot);
  const Tensor* constant = lowering.graph().constant(value);
  const auto* conv = lowering.node.as<ir::Conv>();
  if (slot == 0 || conv == nullptr || constant == nullptr || !WeightTable::can_repack(*constant)) {
    return writer.operand(value);
  }
  const ir::Shape& shape = lowering.graph().shape(value);
  schedule::AxisOrder order = schedule::row_major(static_cast<int>(shape.size()));
  std::rotate(order.begin(), order.begin() + 2, order.end());
  if (!conv->transposed) std::swap(order[order.size() - 2], order.back());
  return writer.repacked(value, lowering.graph().dtype(value), schedule::strides_in_order(shape, order),
                         ir::product(shape));
}

std::string factor_hook(KernelWriter& writer, const GemmView& view, int slot) {
  const Lowering& lowering = writer.lowering();
  const ir::Shape summed = passes::summed_extents(lowering.graph(), lowering.node);
  Code code(writer);
  const Expr line = code.coordinate("line", slot == 0 ? view.rows() : view.columns());
  const ir::Index at = view.output(batch_index(code, view), slot == 0 ? line : 0, slot == 0 ? 0 : line);
  const ir::Index term = ir::unflatten(code.coordinate("k", ir::product(summed)), summed);
  return code.function(fmt::format("Sum {}(const Args& a, I batch, I line, I k)", slot == 0 ? "left" : "right"),
                       factor_at(code, at, term, slot, [&](int) { return factor_operand(writer, slot); }));
}

std::string finish_hook(KernelWriter& writer, const GemmView& view) {
  const Lowering& lowering = writer.lowering();
  Code code(writer);
  const ir::Index batch = batch_index(code, view);
  const Expr row = code.coordinate("row", view.rows());
  Point point{view.output(batch, row, code.coordinate("column", view.columns()))};
  std::string sum = fmt::format("{}(sum)", register_name(lowering.graph().dtype(lowering.input(0))));
  if (lowering.node.anchor()->has_bias) {
    const Operand bias = writer.operand(lowering.input(2));
    const Expr position = point.coords[passes::bias_axis(lowering.graph(), lowering.node)] * bias.strides.front();
    const std::string pointer = writer.pointer(bias);
    sum = code.let("float", fmt::format("sum + widen({}[{}])", pointer, code.index(position)));
  }
  const std::vector<std::string> values = emit_epilogue(code, {&point, 1}, {&sum, 1});
  emit_stores(code, lowering.result(), {&point.coords, 1}, values);
  return code.function("void finish(const Args& a, Watch& watch, I batch, I row, I column, Sum sum)");
}

// It reads any layout, but coalesces best with the channels innermost.
std::optional<schedule::Demand> demand_of(const ir::Graph& graph, const ir::Node& anchor, int slot) {
  if (anchor.as<ir::Conv>() == nullptr || slot != schedule::kResultSlot) return std::nullopt;
  return any_layout_preferring(schedule::channels_last(graph.type(anchor.outputs.front()).rank()));
}

std::vector<Kernel> launches_of(const Lowering& lowering) {
  const GemmView view(lowering.graph(), lowering.node);
  KernelWriter writer(lowering, std::string(ir::name_of(lowering.node.primitive)));
  const Expr depth = ir::product(passes::summed_extents(lowering.graph(), lowering.node));
  std::string problem = fmt::format("template <class I>\nstruct Problem {{\nusing Sum = {};\n",
                                    sum_name(lowering.graph().dtype(lowering.input(0))));
  for (const auto& [name, size] : {std::pair{"rows", view.rows()}, {"columns", view.columns()}, {"depth", depth}}) {
    writer.note_range(size);
    problem += getter("I", name, writer.scalar(size));
  }
  problem += factor_hook(writer, view, 0);
  problem += factor_hook(writer, view, 1);
  problem += exact_sum_hooks(writer, {view.rows(), std::bind_front(&GemmView::output, &view),
                                      [&] { return factor_operand(writer, 1); }, /*start_from_bias=*/false});
  problem += finish_hook(writer, view);
  writer.define(problem + "};\n");
  const Expr blocks = view.batches() * ir::ceil_div(view.rows(), kTile) * ir::ceil_div(view.columns(), kTile);
  return {writer.finish(
      "plain_gemm.cuh", "plain_gemm<Problem<I>, I>(a);\n", {blocks, kThreads},
      fmt::format("{} depth {}, plain", describe(lowering.graph(), lowering.result()), ir::to_string(depth)))};
}

}  // namespace

Generator plain_gemm_generator() {
  return {
      .accepts = [](const Compilation&, const ir::Graph&, const ir::Node& node) { return node.anchor() != nullptr; },
      .demand = demand_of,
      .launches = launches_of};
}

}  // namespace smelt::backends::cuda
