#include "backends/cuda/ops/map/paired_max.hpp"

#include <fmt/format.h>

#include <cmath>

#include "ir/pattern.hpp"

namespace smelt::backends::cuda {

PairedMax::PairedMax(Code& code, int load, std::size_t rows)
    : code_(code), body_(*code.writer().lowering().node.body()), load_(load), rows_(rows), name_(code.fresh_name()) {
  const Lowering& lowering = code.writer().lowering();
  element_ = element_name(lowering.graph().dtype(lowering.input(body_[load].operand)));
  code.line(fmt::format("PairedMax<{}> {}[{}];", element_, name_, rows / 2));
}

std::optional<PairedMax> PairedMax::begin(Code& code, int reduction, std::size_t rows) {
  using namespace ir::pattern;
  const Lowering& lowering = code.writer().lowering();
  const ir::Body& body = *lowering.node.body();
  if (body[reduction].op != ir::Op::ReduceMax || rows % 2 != 0 || !lowering.compilation.target.has(kAsyncCopy))
    return std::nullopt;
  int guard = -1;
  int load = body[reduction].args.front();
  const int term = load;
  const bool is_padded = op(ir::Op::Select, any(guard), any(load), constant(-HUGE_VAL))(body, term);
  if (!is_padded) load = term;
  if (body[load].op != ir::Op::Load || body[load].args != (is_padded ? std::vector{guard} : std::vector<int>{}) ||
      ir::dependencies_of(body[load]).size() != body[load].args.size())
    return std::nullopt;
  if (!is_half_float(lowering.graph().dtype(lowering.input(body[load].operand)))) return std::nullopt;
  return PairedMax(code, load, rows);
}

void PairedMax::add(std::span<Point> points, const std::function<Operand(int)>& operand) const {
  const std::vector<int>& guard = body_[load_].args;
  const std::vector<std::string> guards = guard.empty() ? std::vector<std::string>(points.size(), "true")
                                                        : BodyEmitter(code_, body_, operand).evaluate(guard[0], points);
  const auto as_bits = [&](int slot) {
    Operand tensor = operand(slot);
    tensor.pointer = fmt::format("reinterpret_cast<const u16*>({})", code_.writer().pointer(tensor));
    tensor.dtype = DType::U16;
    return tensor;
  };
  const std::vector<std::string> bits = BodyEmitter(code_, body_, as_bits).evaluate(load_, points);
  const std::size_t terms = points.size() / rows_;
  for (std::size_t term = 0; term < terms; ++term) {
    for (std::size_t row = 0; row < rows_; row += 2) {
      const std::size_t low = row * terms + term;
      code_.line(fmt::format("{}[{}].add({}, {}, {}, {});", name_, row / 2, guards[low], bits[low], guards[low + terms],
                             bits[low + terms]));
    }
  }
}

std::string PairedMax::result(std::size_t row) const { return fmt::format("{}[{}].at({})", name_, row / 2, row % 2); }

}  // namespace smelt::backends::cuda
