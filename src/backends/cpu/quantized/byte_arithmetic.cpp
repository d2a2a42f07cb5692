#include "backends/cpu/quantized/byte_arithmetic.hpp"

#include <functional>
#include <utility>

#include "backends/cpu/dense_rows.hpp"
#include "backends/cpu/post_ops.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Op;
using Combine = void (*)(std::uint8_t* to, const std::uint8_t* a, const std::uint8_t* b, std::int64_t count);

template <class Function>
void combine(std::uint8_t* to, const std::uint8_t* a, const std::uint8_t* b, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<std::uint8_t>(Function{}(a[i], b[i]));
}

Combine combiner_for(Op op) {
  switch (op) {
    case Op::Add: return combine<std::plus<>>;
    case Op::Sub: return combine<std::minus<>>;
    case Op::Mul: return combine<std::multiplies<>>;
    case Op::And: return combine<std::bit_and<>>;
    case Op::Or: return combine<std::bit_or<>>;
    case Op::Xor: return combine<std::bit_xor<>>;
    default: return nullptr;
  }
}

class ByteArithmeticKernel : public Kernel {
 public:
  ByteArithmeticKernel(DenseRows tensors, Combine combine, std::optional<std::uint8_t> number, int threads)
      : tensors_(std::move(tensors)),
        combine_(combine),
        numbers_(number ? DenseRows::kLongestPiece : 0, number.value_or(0)),
        threads_(threads_for(threads, static_cast<double>(tensors_.count()))) {}

  void run(const Memory& memory) const override {
    tensors_.share(threads_, [&](int, const DenseRows::Block& block) {
      const auto to = tensors_.rows_of<std::uint8_t>(memory, 0, block);
      const auto a = tensors_.rows_of<const std::uint8_t>(memory, 1, block);
      const auto b = numbers_.empty() ? tensors_.rows_of<const std::uint8_t>(memory, 2, block)
                                      : Rows<const std::uint8_t>{numbers_.data()};
      for (std::int64_t row = 0; row < block.rows; ++row)
        combine_(to.at(row, 0), a.at(row, 0), b.at(row, 0), block.columns);
    });
  }
  std::string tactic() const override { return "rows of bytes"; }

 private:
  DenseRows tensors_;  ///< The output comes first.
  Combine combine_;
  std::vector<std::uint8_t> numbers_;  ///< A row of the second operand, if that is a constant.
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_byte_arithmetic_kernel(const Site& site, const ir::Node& node) {
  const ir::Body& body = *node.body();
  const ir::Instruction& last = body.instructions.back();
  const Combine combine = combiner_for(last.op);
  if (combine == nullptr || !is_byte(site.schedule.graph.dtype(node.outputs[0]))) return nullptr;
  std::vector tensors{site.view(node.outputs[0])};
  std::optional<std::uint8_t> number;
  if (body[last.args[1]].op == Op::Constant && !is_float(last.type))
    number = static_cast<std::uint8_t>(body[last.args[1]].bits);
  for (const int arg : std::span(last.args).first(number ? 1 : 2)) {
    std::optional<View> operand = strided_load(site, node, body[arg]);
    if (!operand || !is_byte(operand->dtype)) return nullptr;
    tensors.push_back(*std::move(operand));
  }
  std::optional<DenseRows> rows = DenseRows::of(tensors);
  return rows ? std::make_unique<ByteArithmeticKernel>(*std::move(rows), combine, number, site.threads) : nullptr;
}

}  // namespace smelt::backends::cpu
