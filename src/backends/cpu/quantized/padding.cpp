#include "backends/cpu/quantized/padding.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace smelt::backends::cpu {
namespace {

using ir::Op;

struct Box {
  Dims begin;
  Dims end;

  Dims dims() const {
    Dims sizes(end.size());
    std::ranges::transform(end, begin, sizes.begin(), [](auto a, auto b) { return std::max<std::int64_t>(a - b, 0); });
    return sizes;
  }
};

/// Narrows the box to where instruction `id` holds. False unless that only bounds single coordinates.
bool confine(Box& box, const ir::Body& body, int id, const ir::Bindings& symbols) {
  const ir::Instruction& test = body[id];
  if (test.op == Op::And) return confine(box, body, test.args[0], symbols) && confine(box, body, test.args[1], symbols);
  if (test.op != Op::NonNegative || test.index[0].has_refs()) return false;
  const ir::Expr& bound = test.index[0];
  if (!std::has_single_bit(bound.coord_mask())) return false;
  const int axis = std::countr_zero(bound.coord_mask());
  const std::optional<ir::Expr> step = ir::stride_of(bound, axis);
  if (step != ir::Expr(1) && step != ir::Expr(-1)) return false;
  const std::int64_t at_zero = ir::evaluate(bound, symbols, Dims(box.end.size()));
  if (step == ir::Expr(1)) box.begin[axis] = std::max(box.begin[axis], -at_zero);
  if (step == ir::Expr(-1)) box.end[axis] = std::min(box.end[axis], at_zero + 1);
  return true;
}

class PaddingKernel : public Kernel {
 public:
  explicit PaddingKernel(std::vector<std::unique_ptr<Kernel>> boxes) : boxes_(std::move(boxes)) {}

  void run(const Memory& memory) const override {
    for (const auto& box : boxes_) box->run(memory);
  }
  std::size_t scratch_bytes() const override {
    std::size_t bytes = 0;
    for (const auto& box : boxes_) bytes = std::max(bytes, box->scratch_bytes());
    return bytes;
  }
  std::string tactic() const override { return boxes_[0]->tactic() + " and borders"; }

 private:
  std::vector<std::unique_ptr<Kernel>> boxes_;  ///< The inside comes first.
};

}  // namespace

std::unique_ptr<Kernel> make_padding_kernel(const Site& site, const Formula& formula, const View& output,
                                            const BoxKernelMaker& make) {
  const ir::Body& body = formula.body;
  const auto guarded = std::ranges::find_if(
      body.instructions, [](const ir::Instruction& x) { return x.op == Op::Load && !x.args.empty(); });
  // A check counts even in the branch that is not taken.
  if (guarded == body.instructions.end() || !body.messages.empty()) return nullptr;
  const int guard = guarded->args[0];
  Box rest{Dims(output.dims.size()), output.dims};
  Box inside = rest;
  if (!confine(inside, body, guard, site.symbols) || 2 * element_count(inside.dims()) < element_count(output.dims))
    return nullptr;
  std::vector<std::unique_ptr<Kernel>> boxes;
  const auto add = [&](const Box& box, bool holds) {
    View view = output;
    view.dims = box.dims();
    if (element_count(view.dims) == 0) return;
    ir::Index coords = ir::coords_of(ir::to_shape(view.dims));
    for (std::size_t axis = 0; axis < coords.size(); ++axis) {
      view.offset += box.begin[axis] * view.strides[axis];
      coords[axis] += box.begin[axis];
    }
    Formula known = formula;
    known.body.instructions[guard] = {.op = Op::Constant, .type = DType::Bool, .bits = holds ? 1U : 0U};
    boxes.push_back(make(part_of(site.schedule.graph, std::move(known), body.result(), coords), view));
  };
  add(inside, true);
  for (std::size_t axis = 0; axis < output.dims.size(); ++axis) {
    Box before = rest;
    Box after = rest;
    rest.begin[axis] = before.end[axis] = inside.begin[axis];
    rest.end[axis] = after.begin[axis] = inside.end[axis];
    add(before, false);
    add(after, false);
  }
  return std::make_unique<PaddingKernel>(std::move(boxes));
}

}  // namespace smelt::backends::cpu
