#include "backends/cuda/ops/gemm/exact_sums.hpp"

#include <fmt/format.h>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"

#include "passes/analysis/contraction.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

std::string element_of(Code& code, const Operand& tensor, const ir::Index& index) {
  const std::string pointer = code.writer().pointer(tensor);
  return fmt::format("widen({}[{}])", pointer, code.index(ir::dot(index, tensor.strides)));
}

// `make(builder, output's index, term's index)` at one term. It may load from one `operand`.
std::string evaluate_at(Code& code, ir::Index at, const ir::Index& term, const std::function<Operand(int)>& operand,
                        auto make) {
  const Lowering& lowering = code.writer().lowering();
  const ir::Shape& shape = lowering.graph().shape(lowering.result());
  const ir::Shape summed = passes::summed_extents(lowering.graph(), lowering.node);
  ir::BodyBuilder builder(lowering.graph());
  const ir::Body body =
      builder.finish(make(builder, ir::coords_of(shape), ir::coords_of(summed, static_cast<int>(shape.size())))).body;
  at.insert(at.end(), term.begin(), term.end());
  Point point{std::move(at)};
  return BodyEmitter(code, body, operand).evaluate(body.result(), {&point, 1}).front();
}

}  // namespace

Operand kinds_operand(const Lowering& lowering, const Tensor& kinds) {
  const ir::Shape strides = ir::dense_strides(ir::to_shape(kinds.shape()));
  const int id = lowering.compilation.weights.add({kinds, DType::U8, ir::evaluate(strides, {}), kinds.element_count()});
  return {{Address::Space::Weight, id}, DType::U8, strides, kinds.element_count()};
}

std::string factor_at(Code& code, const ir::Index& at, const ir::Index& term, int slot,
                      const std::function<Operand(int)>& operand) {
  const Lowering& lowering = code.writer().lowering();
  return evaluate_at(code, at, term, operand, [&](ir::BodyBuilder& b, const ir::Index& output, const ir::Index& tap) {
    return passes::load_factor(b, lowering.graph(), lowering.node, slot, output, tap);
  });
}

bool needs_exact_sums(const ir::Graph& graph, const ir::Node& anchor) {
  const auto* conv = anchor.as<ir::Conv>();
  return conv != nullptr && is_float(graph.dtype(anchor.inputs[0])) &&
         (conv->weight_kinds || (conv->transposed && !passes::has_finite_weights(graph, anchor)));
}

std::string exact_sum_hooks(KernelWriter& writer, const SumPlaces& places) {
  const Lowering& lowering = writer.lowering();
  const ir::Graph& graph = lowering.graph();
  const std::string flag = flags({{"kMendsSums", needs_exact_sums(graph, lowering.node)}});
  if (!needs_exact_sums(graph, lowering.node)) return flag;
  const GemmView view(graph, lowering.node);
  const ir::Shape summed = passes::summed_extents(graph, lowering.node);
  Code code(writer);
  code.line(fmt::format(
      "const int column = {};",
      places.is_interleaved ? "stored / 16 * 16 + stored % 8 / 2 * 4 + stored / 8 % 2 * 2 + stored % 2" : "stored"));
  code.line(fmt::format("if (column >= {}) return 0;", writer.scalar(view.columns())));
  const Expr batch = code.coordinate("batch", view.batches());
  const Expr row = code.coordinate("row", places.rows);
  const ir::Index at = places.output({batch}, row, code.coordinate("column", view.columns()));
  const Expr stored = code.coordinate("stored", ir::round_up(view.columns(), 16));
  const bool has_bias = lowering.node.anchor()->has_bias && places.start_from_bias;
  code.line(
      fmt::format("float sum = {};", has_bias ? element_of(code, writer.operand(lowering.input(2)), {at[1]}) : "0"));
  code.line("#pragma unroll 1");
  code.open(fmt::format("for (int k = 0; k < {} && sum == sum; ++k)", writer.scalar(ir::product(summed))));
  const ir::Index term = ir::unflatten(code.coordinate("k", ir::product(summed)), summed);
  ir::Index index = passes::weight_index(graph, lowering.node, at, term);
  const std::string input = factor_at(code, at, term, 0, [&](int) { return writer.operand(lowering.input(0)); });
  const std::optional<Tensor>& kinds = lowering.node.as<ir::Conv>()->weight_kinds;
  static_assert(static_cast<int>(ir::WeightKind::Filler) == 0 && static_cast<int>(ir::WeightKind::Plain) == 1);
  const std::string kind =
      kinds ? element_of(code, kinds_operand(lowering, *kinds), index)
            : evaluate_at(code, at, term, {}, [&](ir::BodyBuilder& b, const ir::Index& output, const ir::Index& tap) {
                return passes::takes_part(b, graph, lowering.node, output, tap);
              });
  if (places.is_interleaved) index[0] = batch * view.columns() + stored;
  code.line(fmt::format("sum += term_of({}, {}, u8({}));", input, element_of(code, places.weights(), index), kind));
  code.close();
  return flag + code.function("float exact_sum(const Args& a, int batch, int row, int stored)", "sum");
}

}  // namespace smelt::backends::cuda
