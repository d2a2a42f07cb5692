#include <algorithm>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "backends/cuda/codegen/operations.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// As in irregular.cuh.
constexpr int kBlock = 256;
constexpr int kSortRun = 1024;
constexpr int kLargeBlock = 1024;

// One call of a function of irregular.cuh.
class Call {
 public:
  Call(const Lowering& lowering, std::string function)
      : writer_(lowering, std::string(ir::name_of(lowering.node.primitive))), text_(std::move(function) + "(") {}

  Call& tensor(ir::ValueId value, const char* prefix = "") { return text(prefix + writer_.pointer(whole(value))); }
  Call& size(const Expr& value) { return text(writer_.scalar(value)); }
  Call& text(const std::string& argument) {
    text_ += (text_.ends_with('(') ? "" : ", ") + argument;
    return *this;
  }
  Kernel in_blocks(const Expr& blocks, int threads = kBlock) {
    const Lowering& lowering = writer_.lowering();
    return writer_.finish("irregular.cuh", "take_turn();\n" + text_ + ");\n", {blocks, threads},
                          describe(lowering.graph(), lowering.result()));
  }
  Kernel in_threads(const Expr& threads) { return in_blocks(ir::ceil_div(threads, kBlock)); }

 private:
  Operand whole(ir::ValueId value) const {
    Operand operand = writer_.operand(value);
    operand.element_count = 0;  // these kernels always index with 64 bits
    return operand;
  }

  KernelWriter writer_;
  std::string text_;
};

Expr row_count(const ir::Shape& shape) { return ir::product({shape.begin(), shape.end() - 1}); }

std::vector<Kernel> scatter_kernels(const Lowering& l, const ir::Scatter& scatter) {
  const Expr size = ir::product(l.graph().shape(l.result()));
  const Expr count = ir::product(l.graph().shape(l.input(2)));
  const DType dtype = l.graph().dtype(l.result());
  std::vector<Kernel> kernels{
      Call(l, "copy_elements").tensor(l.input(0)).tensor(l.result()).size(size).in_threads(size)};
  const auto over_updates = [&](const std::string& function) {
    Call call(l, function);
    call.tensor(l.input(1)).tensor(l.input(2)).size(count).tensor(l.result());
    return call;
  };
  if (scatter.combiner) {
    kernels.push_back(over_updates(size_of(dtype) == 8 ? "scatter_combining<u64>" : "scatter_combining<u32>")
                          .size(size)
                          .text(spell_combiner(*scatter.combiner, ir::register_type(dtype)))
                          .in_threads(count));
    return kernels;
  }
  for (const char* phase : {"Clear", "Claim", "Write"}) {
    kernels.push_back(over_updates(fmt::format("scatter_plain<ScatterPhase::{}>", phase))
                          .tensor(l.node.outputs[1])
                          .size(size)
                          .in_threads(count));
  }
  return kernels;
}

// Whether the first few of a longer row are wanted, and its keys have 32 bits.
bool is_selection(const ir::Graph& graph, const ir::Node& sort) {
  const Expr& length = graph.shape(sort.inputs[0]).back();
  return graph.shape(sort.outputs[0]).back().bounds().high <= kSortRun && length.bounds().high > kBlock &&
         length.bounds().low < UINT32_MAX && size_of(graph.dtype(sort.inputs[0])) <= 4;
}

std::vector<Kernel> sort_kernels(const Lowering& l, const ir::Sort& sort) {
  const ir::Shape& shape = l.graph().shape(l.input(0));
  const Expr& kept = l.graph().shape(l.result()).back();
  if (is_selection(l.graph(), l.node)) {
    return {Call(l, fmt::format("select_first<{}>", sort.descending))
                .tensor(l.input(0))
                .tensor(l.result())
                .size(shape.back())
                .size(kept)
                .in_blocks(row_count(shape) * min(kept, 1),
                           l.likely(shape.back()) > 4 * kLargeBlock ? kLargeBlock : kBlock)};
  }
  const ir::ValueId runs = l.node.outputs.back();
  std::vector<Kernel> kernels{Call(l, fmt::format("sort_runs<{}>", sort.descending))
                                  .tensor(l.input(0))
                                  .tensor(runs)
                                  .size(shape.back())
                                  .size(runs == l.result() ? kept : shape.back())
                                  .in_blocks(row_count(shape) * ir::ceil_div(shape.back(), kSortRun),
                                             l.likely(shape.back()) > kBlock ? kLargeBlock : kBlock)};
  if (runs == l.result()) return kernels;
  kernels.push_back(Call(l, fmt::format("merge_runs<{}>", sort.descending))
                        .tensor(l.input(0))
                        .tensor(runs)
                        .tensor(l.result())
                        .size(shape.back())
                        .size(kept)
                        .size(ir::product(shape))
                        .in_threads(ir::product(shape)));
  return kernels;
}

bool accepts(const Compilation& /*compilation*/, const ir::Graph& /*graph*/, const ir::Node& node) {
  return node.as<ir::PrefixScan>() || node.as<ir::Scatter>() || node.as<ir::Sort>() || node.as<ir::Nms>() ||
         node.as<ir::Determinant>();
}

std::vector<ir::Type> workspace_of(const Compilation& /*compilation*/, const ir::Graph& graph, const ir::Node& node) {
  const ir::Shape& shape = graph.shape(node.inputs.front());
  if (node.as<ir::Determinant>() != nullptr) return {graph.type(node.inputs.front())};
  const auto* scatter = node.as<ir::Scatter>();
  const bool merges = node.as<ir::Sort>() && shape.back().bounds().high > kSortRun && !is_selection(graph, node);
  if (merges || (scatter != nullptr && !scatter->combiner)) return {{DType::I64, shape}};
  return {};
}

std::vector<Kernel> launches_of(const Lowering& l) {
  if (const auto* scatter = l.node.as<ir::Scatter>()) return scatter_kernels(l, *scatter);
  if (const auto* sort = l.node.as<ir::Sort>()) return sort_kernels(l, *sort);
  const ir::Shape& shape = l.graph().shape(l.result());
  if (l.node.as<ir::Determinant>() != nullptr) {
    const Expr& side = l.graph().shape(l.input(0)).back();
    return {
        Call(l, "determinant")
            .tensor(l.input(0))
            .tensor(l.node.outputs[1])
            .tensor(l.result())
            .size(side)
            .in_blocks(ir::product(shape), 32 * static_cast<int>(std::clamp<std::int64_t>(l.likely(side) / 4, 1, 32)))};
  }
  if (const auto* scan = l.node.as<ir::PrefixScan>()) {
    const DType type = ir::register_type(l.graph().dtype(l.result()));
    return {Call(l, "prefix_scan")
                .tensor(l.input(0))
                .tensor(l.result())
                .size(shape.back())
                .text(spell_identity(scan->combiner, type))
                .text(spell_combiner(scan->combiner, type))
                .in_blocks(row_count(shape))};
  }
  return {Call(l, "suppress")
              .tensor(l.input(0))
              .tensor(l.input(1))
              .tensor(l.input(2), "*")
              .tensor(l.input(3), "*")
              .tensor(l.result())
              .size(shape.back())
              .in_blocks(row_count(shape), kLargeBlock)};
}

}  // namespace

Generator irregular_generator() { return {.accepts = accepts, .workspace = workspace_of, .launches = launches_of}; }

}  // namespace smelt::backends::cuda
