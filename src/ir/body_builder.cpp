#include "ir/body_builder.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"

namespace smelt::ir {
namespace {

template <class T>
int position_in(std::vector<T>& list, const T& item) {
  const auto position = std::ranges::find(list, item) - list.begin();
  if (position == std::ssize(list)) list.push_back(item);
  return static_cast<int>(position);
}

// What `root` needs, and then itself. A body may be too deep for recursion.
std::vector<int> in_post_order(const Body& body, int root) {
  std::vector<int> order;
  std::vector<bool> is_listed(body.instructions.size());
  for (std::vector<int> path{root}; !path.empty();) {
    const auto sources = dependencies_of(body[path.back()]);
    const auto next =
        std::ranges::find(sources, false, [&](int id) -> bool { return is_listed[static_cast<std::size_t>(id)]; });
    if (next != sources.end()) {
      path.push_back(*next);
      continue;
    }
    is_listed[static_cast<std::size_t>(path.back())] = true;
    order.push_back(path.back());
    path.pop_back();
  }
  return order;
}

}  // namespace

DType Scalar::type() const { return (*builder)[*this].type; }

BodyBuilder::BodyBuilder(const Graph& graph, std::vector<ValueId> leading)
    : graph_(&graph), operands_(std::move(leading)), leading_count_(operands_.size()) {}

Scalar BodyBuilder::add(Instruction instruction) {
  const std::uint64_t hash = hash_of(instruction);
  for (auto [it, end] = by_hash_.equal_range(hash); it != end; ++it) {
    if (body_[it->second] == instruction) return {this, it->second};
  }
  body_.instructions.push_back(std::move(instruction));
  by_hash_.emplace(hash, body_.result());
  return {this, body_.result()};
}

Scalar BodyBuilder::constant(DType dtype, double value) {
  const DType type = register_type(dtype);
  if (type == DType::Bool) return boolean(value != 0);
  if (!is_float(type)) {
    // Infinities stand for the ends of the range.
    constexpr double kTwoTo63 = 0x1p63;
    if (type == DType::U64) {
      const std::uint64_t bits = value >= 2 * kTwoTo63 ? UINT64_MAX : value > 0 ? static_cast<std::uint64_t>(value) : 0;
      return integer(static_cast<std::int64_t>(bits), type);
    }
    return integer(value >= kTwoTo63 ? INT64_MAX : value > -kTwoTo63 ? static_cast<std::int64_t>(value) : INT64_MIN);
  }
  const double held = type == DType::F32 ? static_cast<double>(static_cast<float>(value)) : value;
  return add({.op = Op::Constant, .type = type, .bits = std::bit_cast<std::uint64_t>(held)});
}

Scalar BodyBuilder::integer(std::int64_t value, DType dtype) {
  if (is_float(dtype)) return constant(dtype, static_cast<double>(value));
  return add({.op = Op::Constant, .type = register_type(dtype), .bits = static_cast<std::uint64_t>(value)});
}

Scalar BodyBuilder::index(const Expr& value) {
  if (value.is_constant()) return integer(value.constant());
  if (const Atom* atom = value.as_atom(); atom != nullptr && atom->kind == AtomKind::Ref) return {this, atom->id};
  return add({.op = Op::Index, .type = DType::I64, .index = {value}});
}

Scalar BodyBuilder::non_negative(const Expr& value) {
  if (value.is_constant()) return boolean(value.constant() >= 0);
  if (provably_non_negative(value)) return boolean(true);
  if (provably_non_negative(-1 - value)) return boolean(false);
  return add({.op = Op::NonNegative, .type = DType::Bool, .index = {value}});
}

Scalar BodyBuilder::in_range(const Expr& value, const Expr& extent) {
  const Scalar from_start = non_negative(value);
  return from_start & non_negative(extent - 1 - value);
}

Scalar BodyBuilder::inside(const Index& index, const Shape& shape) {
  Scalar all = boolean(true);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) all = all & in_range(index[axis], shape[axis]);
  return all;
}

Expr BodyBuilder::as_index(Scalar value) {
  const Instruction& instruction = (*this)[value];
  ensure(instruction.type == DType::I64, "an index is an I64");
  if (instruction.op == Op::Constant) return static_cast<std::int64_t>(instruction.bits);
  return instruction.op == Op::Index ? instruction.index.front() : Expr::ref(value.id);
}

std::optional<bool> BodyBuilder::known_truth(Scalar value) const {
  const Instruction& instruction = (*this)[value];
  if (instruction.op != Op::Constant || instruction.type != DType::Bool) return std::nullopt;
  return instruction.bits != 0;
}

Scalar BodyBuilder::load(ValueId tensor, Index index, std::optional<Scalar> guard) {
  const Type& type = graph_->type(tensor);
  ensure(index.size() == type.shape.size(), "a load has its tensor's rank");
  Instruction instruction{.op = Op::Load, .type = register_type(type.dtype), .index = std::move(index)};
  // A coordinate of extent 0 is the constant 0, so a load under an empty reduction would otherwise be hoisted and run.
  const bool reads_nothing = (guard && known_truth(*guard) == false) || std::ranges::count(type.shape, Expr(0)) > 0;
  if (reads_nothing && type.dtype != DType::String) return constant(type.dtype, 0);
  if (guard && known_truth(*guard) != true) instruction.args = {guard->id};
  instruction.operand = position_in(operands_, tensor);
  return add(std::move(instruction));
}

Scalar BodyBuilder::accumulator(DType dtype, Accumulated which) {
  return add({.op = Op::Accumulator, .type = register_type(dtype), .operand = static_cast<int>(which)});
}

Scalar BodyBuilder::check(Scalar value, Scalar holds, const std::string& message) {
  if (known_truth(holds) == true) return value;
  return add({.op = Op::Check,
              .type = value.type(),
              .args = {value.id, holds.id},
              .operand = position_in(body_.messages, message)});
}

Scalar BodyBuilder::cast(Scalar value, DType dtype) {
  const Instruction& source = (*this)[value];
  if (source.type == dtype || (source.op == Op::Cast && source.dtype == dtype)) return value;
  if (source.op == Op::Load && graph_->dtype(operands_[static_cast<std::size_t>(source.operand)]) == dtype)
    return value;
  return add({.op = Op::Cast, .type = register_type(dtype), .args = {value.id}, .dtype = dtype});
}

Scalar BodyBuilder::bitcast(Scalar value, DType dtype) {
  return add({.op = Op::Bitcast, .type = register_type(dtype), .args = {value.id}});
}

Scalar BodyBuilder::select(Scalar condition, Scalar if_true, Scalar if_false) {
  ensure(condition.type() == DType::Bool && if_true.type() == if_false.type(), "a selection's types agree");
  if (const auto known = known_truth(condition)) return *known ? if_true : if_false;
  if (if_true.id == if_false.id) return if_true;
  return add({.op = Op::Select, .type = if_true.type(), .args = {condition.id, if_true.id, if_false.id}});
}

Scalar BodyBuilder::apply(Op op, Scalar a) {
  ensure(is_unary(op) || is_reduction(op), "the operation takes one operand");
  if (const auto known = known_truth(a); known && op == Op::Not) return boolean(!*known);
  return add({.op = op, .type = a.type(), .args = {a.id}});
}

std::optional<Scalar> BodyBuilder::simplify(Op op, Scalar a, Scalar b) {
  if (a.type() == DType::Bool && (op == Op::And || op == Op::Or)) {
    if (const auto known = known_truth(a)) return *known == (op == Op::And) ? b : a;
    if (const auto known = known_truth(b)) return *known == (op == Op::And) ? a : b;
    if (a.id == b.id) return a;
  }
  const Instruction& right = (*this)[b];
  if (right.op == Op::Constant && is_float(right.type)) {
    if ((op == Op::Mul || op == Op::Div || op == Op::Pow) && right.float_value() == 1) return a;
    if (op == Op::Pow && right.float_value() == 2) return a * a;
    if (op == Op::Pow && right.float_value() == 3) return a * a * a;
  }
  return std::nullopt;
}

Scalar BodyBuilder::apply(Op op, Scalar a, Scalar b) {
  ensure(is_binary(op) && a.type() == b.type(), "a binary operation's operands have one type");
  if (const auto simpler = simplify(op, a, b)) return *simpler;
  return add({.op = op, .type = is_comparison(op) ? DType::Bool : a.type(), .args = {a.id, b.id}});
}

Scalar BodyBuilder::add_simplified(Instruction instruction) {
  const auto arg = [&](std::size_t i) { return Scalar{this, instruction.args[i]}; };
  switch (instruction.op) {
    case Op::Index: return index(instruction.index.front());
    case Op::NonNegative: return non_negative(instruction.index.front());
    case Op::Cast: return cast(arg(0), instruction.dtype);
    case Op::Select: return select(arg(0), arg(1), arg(2));
    default:
      if (is_unary(instruction.op)) return apply(instruction.op, arg(0));
      return is_binary(instruction.op) ? apply(instruction.op, arg(0), arg(1)) : add(std::move(instruction));
  }
}

Scalar BodyBuilder::splice(const Body& body, std::span<const ValueId> operands, const Index& coords,
                           std::optional<Scalar> guard, const LoadHook& hook) {
  std::vector<Scalar> copies;
  const auto replace_leaf = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == AtomKind::Symbol) return std::nullopt;
    const auto id = static_cast<std::size_t>(atom.id);
    return atom.kind == AtomKind::Coord ? coords.at(id) : as_index(copies.at(id));
  };
  for (Instruction instruction : body.instructions) {
    for (Expr& position : instruction.index) position = substitute(position, replace_leaf);
    for (int& arg : instruction.args) arg = copies[static_cast<std::size_t>(arg)].id;
    const auto arg = [&](std::size_t i) { return Scalar{this, instruction.args[i]}; };
    const auto operand = static_cast<std::size_t>(instruction.operand);
    std::optional<Scalar> copy;
    if (instruction.op == Op::Load) {
      std::optional<Scalar> both = guard;
      if (!instruction.args.empty()) both = guard ? *guard & arg(0) : arg(0);
      if (hook) copy = hook(operands[operand], instruction.index, both);
      if (!copy) copy = load(operands[operand], instruction.index, both);
    } else if (instruction.op == Op::Check) {
      copy = check(arg(0), guard ? arg(1) | !*guard : arg(1), body.messages[operand]);
    } else if (instruction.op == Op::Accumulator && operand == 0 && hook) {
      copy = hook(kAccumulator, coords, guard);
    }
    copies.push_back(copy ? *copy : add_simplified(std::move(instruction)));
  }
  return copies.back();
}

BodyBuilder::Finished BodyBuilder::finish(Scalar result) const {
  Finished finished;
  const auto leading = static_cast<int>(leading_count_);
  std::vector<int> new_ids(body_.instructions.size());
  const auto renumber = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::Ref) return std::nullopt;
    return Expr::ref(new_ids[static_cast<std::size_t>(atom.id)]);
  };
  for (const int id : in_post_order(body_, result.id)) {
    Instruction instruction = body_[id];
    for (int& arg : instruction.args) arg = new_ids[static_cast<std::size_t>(arg)];
    for (Expr& position : instruction.index) {
      if (position.has_refs()) position = substitute(position, renumber);
    }
    const auto operand = static_cast<std::size_t>(instruction.operand);
    if (instruction.op == Op::Load) instruction.operand = leading + position_in(finished.operands, operands_[operand]);
    if (instruction.op == Op::Check) instruction.operand = position_in(finished.body.messages, body_.messages[operand]);
    finished.body.instructions.push_back(std::move(instruction));
    new_ids[static_cast<std::size_t>(id)] = finished.body.result();
  }
  finished.operands.insert(finished.operands.begin(), operands_.begin(), operands_.begin() + leading);
  return finished;
}

}  // namespace smelt::ir
