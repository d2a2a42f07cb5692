#include "backends/cpu/quantized/quantization.hpp"

#include <cmath>
#include <utility>

#include "ir/pattern.hpp"

namespace smelt::backends::cpu {

using ir::Op;

Extremes peel_clamp(const ir::Body& body, int& id) {
  using namespace ir::pattern;
  const auto peel = [&](Op bounding, float otherwise) {
    int rest = 0;
    double bound = 0;
    if (body[id].type != DType::F32 || !op(bounding, any(rest), any_constant(bound))(body, id) || std::isnan(bound))
      return otherwise;
    id = rest;
    return static_cast<float>(bound);
  };
  const float high = peel(Op::Min, HUGE_VALF);
  return {peel(Op::Max, -HUGE_VALF), high};
}

Quantization::Quantization(int source, Table scale, Table zero, Extremes range)
    : source_(source), scale_(std::move(scale)), zero_(std::move(zero)), range_(range) {}

std::optional<Quantization> Quantization::of(const Site& site, const ir::Node& node, const Formula& formula,
                                             const View& output) {
  using namespace ir::pattern;
  const ir::Body& body = formula.body;
  const ir::Instruction& last = body.instructions.back();
  if (!is_byte(output.dtype) || last.op != Op::Cast || last.dtype != output.dtype ||
      formula.operands.size() > Table::kMostOperands) {
    return std::nullopt;
  }
  int id = last.args[0];
  const Extremes range = peel_clamp(body, id);
  if (range.low < INT8_MIN || range.high > UINT8_MAX || range.low > range.high) return std::nullopt;
  const Numbers numbers(site, node, formula, output.dims.size());
  int zero = kAbsent;
  int scale = kAbsent;
  int steps = 0;
  if (!op(Op::Round, any(steps))(body, id) &&
      !commutative(Op::Add, op(Op::Round, any(steps)), numbers.any(zero))(body, id)) {
    return std::nullopt;
  }
  int source = 0;
  if (!op(Op::Div, any(source), numbers.any(scale))(body, steps)) source = steps;
  return Quantization(source, numbers.table(scale, 1), numbers.table(zero, 0), range);
}

Quantizer Quantization::read(const Memory& memory) const {
  return {scale_.number(memory), zero_.number(memory), range_.low, range_.high};
}

}  // namespace smelt::backends::cpu
