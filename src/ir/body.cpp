#include "ir/body.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/fail.hpp"
#include "base/hash.hpp"

namespace smelt::ir {

DType register_type(DType dtype) {
  if (is_float(dtype)) return dtype == DType::F64 ? DType::F64 : DType::F32;
  return is_integer(dtype) && dtype != DType::U64 ? DType::I64 : dtype;
}

Op combiner_of(Op reduction) {
  constexpr std::array kCombiners{Op::Add, Op::Mul, Op::Min, Op::Max};
  return kCombiners.at(static_cast<std::size_t>(reduction) - static_cast<std::size_t>(Op::ReduceSum));
}

std::string_view name_of(Op op) {
  constexpr std::array kBasic{"constant", "index", "non_negative", "load",  "accumulator",
                              "check",    "cast",  "bitcast",      "select"};
  constexpr std::array kReductions{"reduce_sum", "reduce_prod", "reduce_min", "reduce_max"};
  constexpr std::array kUnary{"neg",  "abs",  "not",   "floor", "ceil",  "round", "sqrt",   "exp",
                              "log",  "sin",  "cos",   "tan",   "asin",  "acos",  "atan",   "sinh",
                              "cosh", "tanh", "asinh", "acosh", "atanh", "erf",   "sigmoid"};
  constexpr std::array kBinary{"add", "sub", "mul", "div",        "rem",         "pow",   "min",  "max",
                               "and", "or",  "xor", "shift_left", "shift_right", "equal", "less", "less_equal"};
  const auto after = [&](Op first) { return static_cast<std::size_t>(op) - static_cast<std::size_t>(first); };
  if (op <= Op::Select) return kBasic.at(after(Op::Constant));
  if (is_reduction(op)) return kReductions.at(after(Op::ReduceSum));
  if (is_unary(op)) return kUnary.at(after(Op::Neg));
  return is_binary(op) ? kBinary.at(after(Op::Add)) : "";
}

double Instruction::float_value() const { return std::bit_cast<double>(bits); }

std::vector<int> dependencies_of(const Instruction& instruction) {
  std::vector<int> ids = instruction.args;
  for (const Expr& position : instruction.index) {
    if (!position.has_refs()) continue;
    for_each_leaf(position, [&](const Atom& atom) {
      if (atom.kind == AtomKind::Ref) ids.push_back(atom.id);
    });
  }
  return ids;
}

std::vector<std::uint64_t> coord_masks(const Body& body, int rank) {
  const std::uint64_t outer = rank >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << rank) - 1;
  std::vector<std::uint64_t> masks;
  for (const Instruction& instruction : body.instructions) {
    std::uint64_t mask = instruction.op == Op::Accumulator ? outer : 0;
    for (const Expr& position : instruction.index) mask |= position.coord_mask();
    for (const int id : dependencies_of(instruction)) mask |= masks[static_cast<std::size_t>(id)];
    masks.push_back(is_reduction(instruction.op) ? mask & outer : mask);
  }
  return masks;
}

std::uint64_t hash_of(const Instruction& instruction) {
  std::uint64_t hash = hash_combine(static_cast<std::uint64_t>(instruction.op) + 1, instruction.bits);
  hash = hash_combine(hash, static_cast<std::uint64_t>(instruction.operand));
  for (const int arg : instruction.args) hash = hash_combine(hash, static_cast<std::uint64_t>(arg));
  for (const Expr& position : instruction.index) hash = hash_combine(hash, position.hash());
  return hash;
}

}  // namespace smelt::ir
