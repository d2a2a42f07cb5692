#include "backends/cpu/gemm/block_epilogue.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/map/map_kernel.hpp"

namespace smelt::backends::cpu {
namespace {

constexpr std::size_t kMostOperands = 31;

}  // namespace

bool BlockEpilogue::add_operand(View view, bool is_image, std::size_t batch_rank) {
  // A load may well repeat along the columns, which a MatrixView's must not.
  const std::int64_t column_step = std::exchange(view.strides[is_image ? 1 : view.dims.size() - 1], 1);
  std::optional<MatrixView> matrices = MatrixView::of(std::move(view), is_image, batch_rank);
  if (!matrices || operands_.size() == kMostOperands) return false;
  operands_.push_back({std::move(*matrices), column_step});
  return true;
}

std::optional<BlockEpilogue> BlockEpilogue::storing(const ir::Node& anchor, const View& output, std::size_t batch_rank,
                                                    bool is_planar) {
  BlockEpilogue epilogue;
  epilogue.anchor_ = &anchor;
  epilogue.is_planar_ = is_planar;
  epilogue.body_.instructions = {{.op = ir::Op::Accumulator, .type = DType::I64}};
  if (!epilogue.add_operand(output, anchor.as<ir::Conv>() != nullptr, batch_rank)) return std::nullopt;
  return epilogue;
}

std::optional<BlockEpilogue> BlockEpilogue::of(const Site& site, const ir::Node& anchor, std::size_t batch_rank,
                                               bool is_planar) {
  const ir::Graph& graph = site.schedule.graph;
  const View output = site.view(anchor.outputs[0]);
  std::optional<BlockEpilogue> epilogue = storing(anchor, output, batch_rank, is_planar);
  if (!epilogue || anchor.body()->empty()) return epilogue;
  Formula rest{*anchor.body(), anchor.inputs};
  epilogue->dequantization_ = Dequantization::of(site, anchor, batch_rank, is_planar);
  if (const std::optional<Dequantization>& first = epilogue->dequantization_) {
    epilogue->scratch_bytes_ = first->scratch_bytes();
    rest.body.instructions[first->result()] = {.op = ir::Op::Accumulator};
    rest = part_of(graph, rest, rest.body.result(), ir::coords_of(graph.shape(anchor.outputs[0])));
    const Operand& stored = epilogue->operands_[0];
    if ((is_planar ? stored.matrices.row_step : stored.column_step) == 1) {
      std::optional<Quantization> last = Quantization::of(site, anchor, rest, output);
      if (last && rest.body[last->source()].op == ir::Op::Accumulator) {
        epilogue->scratch_bytes_ = std::max(epilogue->scratch_bytes_, last->scratch_bytes());
        epilogue->quantization_ = std::move(last);
      }
      if (epilogue->quantization_ || (rest.body.result() == 0 && output.dtype == DType::F32)) rest.body = {};
    }
  }
  for (ir::Instruction& instruction : rest.body.instructions) {
    if (instruction.op != ir::Op::Load && instruction.index.empty()) continue;
    const std::optional<View> view = strided_load(site, rest.operands, output.dims, instruction);
    if (!view || !epilogue->add_operand(*view, anchor.as<ir::Conv>() != nullptr, batch_rank)) return std::nullopt;
    instruction.operand = static_cast<int>(epilogue->operands_.size()) - 1;
    const std::int64_t columns = epilogue->operands_[0].matrices.view.dims.back();
    instruction.index = ir::coords_of({element_count(view->dims) / columns, columns});
  }
  epilogue->body_ = std::move(rest.body);
  return epilogue;
}

void BlockEpilogue::prepare(const Site& site, const Block& block, std::int64_t step) {
  std::unique_ptr<Kernel>& kernel = kernels_[{block.rows, block.columns}];
  if (kernel || body_.empty()) return;
  MapProblem problem;
  const auto add = [&](DType dtype, Dims steps) {
    problem.operands.push_back(
        {static_cast<int>(problem.operands.size()), dtype, 0, {block.rows, block.columns}, std::move(steps)});
  };
  for (const Operand& operand : operands_)
    add(operand.matrices.view.dtype, {operand.matrices.row_step, operand.column_step});
  add(dequantization_ ? DType::F32 : DType::I32, is_planar_ ? Dims{1, step} : Dims{step, 1});
  problem.output = problem.operands.front();
  kernel = make_map_kernel(site, *anchor_, body_, std::move(problem), 1);
  scratch_bytes_ = std::max(scratch_bytes_, kernel->scratch_bytes());
}

std::int64_t BlockEpilogue::staged_bytes() const {
  return dequantization_ ? dequantization_->table_bytes() + round_up(sizeof(Quantizer), 64) : 0;
}

Quantizer* BlockEpilogue::quantizer(const Memory& memory) const {
  return static_cast<Quantizer*>(static_cast<void*>(memory.staged + staged_bytes() - sizeof(Quantizer)));
}

void BlockEpilogue::start(const Memory& memory) const {
  if (dequantization_) dequantization_->tabulate(memory);
  if (quantization_) *quantizer(memory) = quantization_->read(memory);
}

std::byte* BlockEpilogue::Operand::corner(const Memory& memory, const Block& block) const {
  const std::int64_t offset = offset_of(matrices.view, matrices.batch_rank, block.batch) +
                              block.row * matrices.row_step + block.column * column_step;
  return matrices.view.data<std::byte>(memory) + offset * static_cast<std::int64_t>(size_of(matrices.view.dtype));
}

void BlockEpilogue::run(const Memory& memory, const Block& block, Rows<std::int32_t> sums) const {
  if (dequantization_) {
    const Operand& output = operands_[0];
    void* const corner = output.corner(memory, block);
    const std::int64_t step = is_planar_ ? output.column_step : output.matrices.row_step;
    Rows<float> floats{static_cast<float*>(static_cast<void*>(sums.data)), sums.step};
    if (body_.empty() && !quantization_) floats = {static_cast<float*>(corner), step};
    dequantization_->run(memory, block, floats, {sums.data, sums.step});
    if (quantization_) {
      quantized_kernels().quantize({static_cast<std::uint8_t*>(corner), step}, {floats.data, floats.step},
                                   is_planar_ ? block.columns : block.rows, is_planar_ ? block.rows : block.columns,
                                   *quantizer(memory));
    }
  }
  if (body_.empty()) return;
  std::array<std::byte*, kMostOperands + 1> corners{};
  *std::ranges::transform(operands_, corners.begin(), [&](const Operand& x) { return x.corner(memory, block); }).out =
      static_cast<std::byte*>(static_cast<void*>(sums.data));
  kernels_.at({block.rows, block.columns})->run({corners, memory.scratch});
}

}  // namespace smelt::backends::cpu
