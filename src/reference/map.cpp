#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "reference/control_flow.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

using ir::Op;

constexpr std::uint64_t bits_from(std::size_t axis) { return axis < 64 ? ~std::uint64_t{0} << axis : 0; }

class BodyEvaluator {
 public:
  BodyEvaluator(const Call& call, const ir::Body& body, const Dims& reduced, const Tensor* accumulator)
      : call_(call),
        body_(body),
        reduced_(reduced),
        accumulator_(accumulator),
        rank_(call.shape.size()),
        masks_(ir::coord_masks(body, static_cast<int>(rank_))),
        coords_(rank_ + reduced.size()),
        values_(body.instructions.size()),
        reductions_(body.instructions.size()) {
    for (std::size_t id = 0; id < values_.size(); ++id) {
      if (!is_inner(id)) outer_.push_back(id);
      if (is_reduction(body.instructions[id].op)) plan_reduction(id);
    }
  }

  Tensor run() {
    Tensor output(call_.dtype, call_.shape);
    const std::int64_t count = output.element_count();
    std::uint64_t changed = 0;
    for (position_ = 0; position_ < count; ++position_) {
      for (const std::size_t id : outer_) {
        const bool is_stale = (masks_[id] & changed) != 0;
        if (is_stale || position_ == 0) step(id);
      }
      store(call_.dtype, output.data(), position_, value(body_.result()), body_[body_.result()].type);
      changed = bits_from(static_cast<std::size_t>(next_index(coords_, call_.shape)));
    }
    return output;
  }

 private:
  struct Reduction {
    std::vector<std::size_t> inner;              // what it evaluates at each reduced coordinate
    std::vector<std::optional<Register>> known;  // by the coordinates that it depends on; empty if none recur
  };

  bool is_inner(std::size_t id) const { return (masks_[id] & bits_from(rank_)) != 0; }
  bool depends_on(std::size_t id, std::size_t axis) const { return (masks_[id] >> axis & 1U) != 0; }
  Register value(int id) const { return Register::of_integer(values_[static_cast<std::size_t>(id)]); }
  void step(std::size_t id) { values_[id] = compute(id).as_integer(); }

  void plan_reduction(std::size_t id) {
    Reduction& reduction = reductions_[id];
    std::vector<bool> needed(id + 1);
    needed[id] = true;
    for (std::size_t user = id + 1; user-- > 0;) {
      if (!needed[user] || (user != id && !is_inner(user))) continue;
      if (user != id) reduction.inner.push_back(user);
      for (const int used : dependencies_of(body_.instructions[user])) needed[static_cast<std::size_t>(used)] = true;
    }
    std::ranges::reverse(reduction.inner);

    Dims distinct;
    for (std::size_t axis = 0; axis < rank_; ++axis) distinct.push_back(depends_on(id, axis) ? call_.shape[axis] : 1);
    if (element_count(distinct) < element_count(call_.shape)) {
      reduction.known.resize(static_cast<std::size_t>(element_count(distinct)));
    }
  }

  Register recall_or_reduce(std::size_t id) {
    auto& known = reductions_[id].known;
    if (known.empty()) return reduce(id);
    std::int64_t key = 0;
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      if (depends_on(id, axis)) key = key * call_.shape[axis] + coords_[axis];
    }
    auto& result = known[static_cast<std::size_t>(key)];
    if (!result) result = reduce(id);
    return *result;
  }

  Register reduce(std::size_t id) {
    const ir::Instruction& instruction = body_.instructions[id];
    // An oracle's long sums should not carry the rounding errors that it is there to measure.
    const DType wide = instruction.type == DType::F32 ? DType::F64 : instruction.type;
    const Op combiner = combiner_of(instruction.op);
    Register total = identity_of(instruction.op, wide);
    for (std::int64_t left = element_count(reduced_); left > 0; --left) {
      for (const std::size_t inner : reductions_[id].inner) step(inner);
      total = apply(combiner, wide, total, value(instruction.args[0]));
      next_index(std::span(coords_).subspan(rank_), reduced_);
    }
    return cast(total, wide, instruction.type);
  }

  std::int64_t index(const ir::Expr& expr) const { return ir::evaluate(expr, call_.symbols, coords_, values_); }

  Register read(const ir::Instruction& instruction) const {
    if (!instruction.args.empty() && !value(instruction.args[0]).as_bool()) return {};
    const Tensor& tensor = call_.inputs[static_cast<std::size_t>(instruction.operand)];
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < instruction.index.size(); ++axis) {
      const std::int64_t at = index(instruction.index[axis]);
      if (at < 0 || at >= tensor.shape()[axis]) {
        fail(ErrorKind::Internal, "{} reads position {} along axis {} of a {} tensor", describe(call_.node), at, axis,
             to_string(tensor.shape()));
      }
      position = position * tensor.shape()[axis] + at;
    }
    return element(tensor, position);
  }

  Register compute(std::size_t id) {
    const ir::Instruction& instruction = body_.instructions[id];
    const auto& args = instruction.args;
    switch (instruction.op) {
      case Op::Constant: return {instruction.bits};
      case Op::Index: return Register::of_integer(index(instruction.index[0]));
      case Op::NonNegative: return Register::of_bool(index(instruction.index[0]) >= 0);
      case Op::Load: return read(instruction);
      case Op::Accumulator:
        ensure(accumulator_ != nullptr, "only an epilogue has an accumulator");
        return cast(element(*accumulator_, position_), accumulator_->dtype(), instruction.type);
      case Op::Check:
        if (value(args[1]).as_bool()) return value(args[0]);
        fail(ErrorKind::Input, "{}: {}", describe(call_.node),
             body_.messages[static_cast<std::size_t>(instruction.operand)]);
      case Op::Cast: return cast(value(args[0]), body_[args[0]].type, instruction.dtype);
      case Op::Bitcast: return bitcast(value(args[0]), body_[args[0]].type, instruction.type);
      case Op::Select: return value(args[value(args[0]).as_bool() ? 1 : 2]);
      default: break;
    }
    if (is_reduction(instruction.op)) return recall_or_reduce(id);
    if (is_unary(instruction.op)) return apply(instruction.op, instruction.type, value(args[0]));
    return apply(instruction.op, body_[args[0]].type, value(args[0]), value(args[1]));
  }

  const Call& call_;
  const ir::Body& body_;
  const Dims& reduced_;
  const Tensor* accumulator_;
  std::size_t rank_;
  std::vector<std::uint64_t> masks_;
  Dims coords_;
  std::vector<std::int64_t> values_;  // registers, in the form that `ir::evaluate` takes references in
  std::vector<Reduction> reductions_;
  std::vector<std::size_t> outer_;  // the instructions that depend on no reduced coordinate
  std::int64_t position_ = 0;
};

}  // namespace

Tensor evaluate_body(const Call& call, const ir::Body& body, const Dims& reduced, const Tensor* accumulator) {
  return BodyEvaluator(call, body, reduced, accumulator).run();
}

Tensor evaluate_primitive(const Call& call, const ir::Map& map) {
  if (auto moved = copy_strided(call, map.body)) return *std::move(moved);
  return evaluate_body(call, map.body, ir::evaluate(map.reduced, call.symbols));
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  const DType from = ir::register_type(tensor.dtype());
  for (std::int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    store(dtype, result.data(), i, element(tensor, i), from);
  }
  return result;
}

bool is_finite(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return true;
  const Tensor floats = converted(tensor, DType::F32);
  return std::ranges::all_of(floats.elements<const float>(), [](float value) { return std::isfinite(value); });
}

}  // namespace smelt::reference
