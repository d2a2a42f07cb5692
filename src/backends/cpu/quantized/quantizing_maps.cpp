#include "backends/cpu/quantized/quantizing_maps.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/dense_rows.hpp"
#include "backends/cpu/map/map_kernel.hpp"
#include "backends/cpu/post_ops.hpp"
#include "backends/cpu/quantized/padding.hpp"
#include "backends/cpu/quantized/quantization.hpp"
#include "ir/pattern.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Op;

// Fewer do not repay working out the scales apart.
constexpr std::int64_t kFewestElements = 2048;
constexpr double kCostOfElement = 8;

/// A factor or a term: (byte - zero) * scale.
struct ByteOperand {
  Table zero;
  Table scale;
};

class QuantizingKernel : public Kernel {
 public:
  /// The tensors are the output, and then the floats or the operands.
  QuantizingKernel(DenseRows tensors, Quantization quantization, std::vector<ByteOperand> operands, CombineRuns combine,
                   int threads)
      : tensors_(std::move(tensors)),
        quantization_(std::move(quantization)),
        operands_(std::move(operands)),
        combine_(combine),
        threads_(threads_for(threads, kCostOfElement * static_cast<double>(tensors_.count()))) {}

  void run(const Memory& memory) const override {
    const Quantizer quantizer = quantization_.read(memory);
    if (!operands_.empty()) return combine(memory, quantizer);
    tensors_.share(threads_, [&](int, const DenseRows::Block& block) {
      kernels_.quantize(tensors_.rows_of<std::uint8_t>(memory, 0, block),
                        tensors_.rows_of<const float>(memory, 1, block), block.rows, block.columns, quantizer);
    });
  }

  std::size_t scratch_bytes() const override {
    std::size_t bytes = quantization_.scratch_bytes();
    for (const ByteOperand& x : operands_) bytes = std::max({bytes, x.zero.scratch_bytes(), x.scale.scratch_bytes()});
    return bytes;
  }
  std::string tactic() const override { return "quantised rows"; }

 private:
  void combine(const Memory& memory, const Quantizer& quantizer) const {
    std::array<QuantizedRun, 2> known{};
    std::ranges::transform(operands_, known.begin(), [&](const ByteOperand& x) {
      return QuantizedRun{nullptr, x.zero.number(memory), x.scale.number(memory)};
    });
    tensors_.share(threads_, [&](int, const DenseRows::Block& block) {
      const auto rows_of = [&](std::size_t tensor) { return tensors_.rows_of<std::uint8_t>(memory, tensor, block); };
      const std::array rows{rows_of(0), rows_of(1), rows_of(2)};
      auto [a, b] = known;
      for (std::int64_t row = 0; row < block.rows; ++row) {
        a.bytes = rows[1].at(row, 0);
        b.bytes = rows[2].at(row, 0);
        combine_(rows[0].at(row, 0), a, b, block.columns, quantizer);
      }
    });
  }

  const QuantizedKernels& kernels_ = quantized_kernels();
  DenseRows tensors_;
  Quantization quantization_;
  std::vector<ByteOperand> operands_;
  CombineRuns combine_;
  int threads_;
};

std::unique_ptr<Kernel> make_rows_kernel(const Site& site, const ir::Node& node, const Formula& formula,
                                         const View& output) {
  using namespace ir::pattern;
  if (element_count(output.dims) < kFewestElements) return nullptr;
  std::optional<Quantization> quantization = Quantization::of(site, node, formula, output);
  if (!quantization) return nullptr;
  const ir::Body& body = formula.body;
  const ir::Instruction& source = body[quantization->source()];
  const Numbers numbers(site, node, formula, output.dims.size());
  std::vector<View> tensors{output};
  std::vector<ByteOperand> operands;
  const auto add_tensor = [&](const ir::Instruction& load) {
    const std::optional<View> view = strided_load(site, formula.operands, output.dims, load);
    if (view) tensors.push_back(*view);
    return view.has_value();
  };
  const auto add_operand = [&](int id) {
    int zero = kAbsent;
    int scale = kAbsent;
    int rest = 0;
    if (commutative(Op::Mul, any(rest), numbers.any(scale))(body, id)) id = rest;
    if (op(Op::Sub, any(rest), numbers.any(zero))(body, id)) id = rest;
    if (body[id].op != Op::Cast || body[id].dtype != DType::F32 || !add_tensor(body[body[id].args[0]])) return false;
    operands.push_back({numbers.table(zero, 0), numbers.table(scale, 1)});
    return is_byte(tensors.back().dtype) && tensors.back().dtype == tensors[1].dtype;
  };
  const bool is_known = source.op == Op::Add || source.op == Op::Mul
                            ? std::ranges::all_of(source.args, add_operand)
                            : add_tensor(source) && tensors.back().dtype == DType::F32;
  std::optional<DenseRows> rows = is_known ? DenseRows::of(tensors) : std::nullopt;
  if (!rows) return nullptr;
  const CombineRuns combine = quantized_kernels().combiner(source.op == Op::Add, tensors[1].dtype == DType::I8);
  return std::make_unique<QuantizingKernel>(*std::move(rows), *std::move(quantization), std::move(operands), combine,
                                            site.threads);
}

}  // namespace

std::unique_ptr<Kernel> make_quantizing_kernel(const Site& site, const ir::Node& node) {
  const ir::Graph& graph = site.schedule.graph;
  const View output = site.view(node.outputs[0]);
  const auto holds_bytes = [&](ir::ValueId value) { return is_byte(graph.dtype(value)); };
  if (!node.as<ir::Map>()->reduced.empty() || element_count(output.dims) < kFewestElements ||
      (!is_byte(output.dtype) && std::ranges::none_of(node.inputs, holds_bytes))) {
    return nullptr;
  }
  const Formula whole{*node.body(), node.inputs};
  if (std::unique_ptr<Kernel> rows = make_rows_kernel(site, node, whole, output)) return rows;
  return make_padding_kernel(site, whole, output, [&](const Formula& part, const View& box) {
    std::unique_ptr<Kernel> rows = make_rows_kernel(site, node, part, box);
    return rows ? std::move(rows) : make_map_kernel(site, node, ir::Map{part.body}, part.operands, box);
  });
}

}  // namespace smelt::backends::cpu
