#include "backends/cuda/codegen/operations.hpp"

#include <bit>
#include <cmath>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Op;

std::string spell_float(double value, DType type) {
  if (std::isfinite(value)) return fmt::format("({:a}{})", value, type == DType::F32 ? "f" : "");
  const char* special = std::isnan(value) ? "float_nan()" : value > 0 ? "float_infinity()" : "-float_infinity()";
  return fmt::format("{}({})", register_name(type), special);
}

std::string spell_constant(const ir::Instruction& constant) {
  if (is_float(constant.type)) return spell_float(constant.float_value(), constant.type);
  if (constant.type == DType::Bool) return constant.bits != 0 ? "true" : "false";
  return fmt::format("{}({}ull)", register_name(constant.type), constant.bits);
}

std::string spell_unary(Op op, DType type, const std::string& a, bool quick) {
  if (op == Op::Not) return (type == DType::Bool ? "!" : "~") + a;
  if (!is_float(type)) {
    const std::string negated = fmt::format("{}(0 - u64({}))", register_name(type), a);
    return op == Op::Neg ? negated : type == DType::I64 ? fmt::format("{0} < 0 ? {1} : {0}", a, negated) : a;
  }
  if (op == Op::Neg) return "-" + a;
  if (quick && (op == Op::Exp || op == Op::Sigmoid || op == Op::Erf || op == Op::Tanh)) {
    return fmt::format("quick_{}({})", ir::name_of(op), a);
  }
  // The other names are those of the C library.
  const std::string_view name = op == Op::Abs ? "fabs" : op == Op::Round ? "rint" : ir::name_of(op);
  return fmt::format("{}{}({})", name, type == DType::F32 && op != Op::Sigmoid ? "f" : "", a);
}

std::string spell_bitcast(DType to, DType from, const std::string& a) {
  if (from == DType::F32) return fmt::format("{}(bit_cast<u32>({}))", register_name(to), a);
  return fmt::format("bit_cast<{}>({}({}))", register_name(to), to == DType::F32 ? "u32" : "", a);
}

}  // namespace

std::string spell_binary(Op op, DType type, const std::string& a, const std::string& b) {
  const auto infix = [&](const char* symbol) { return fmt::format("{} {} {}", a, symbol, b); };
  const auto call = [&](std::string_view name) { return fmt::format("{}({}, {})", name, a, b); };
  // Signed overflow must wrap.
  const auto arithmetic = [&](const char* symbol) {
    return is_float(type) ? infix(symbol) : fmt::format("{}(u64({}) {} u64({}))", register_name(type), a, symbol, b);
  };
  const bool single = type == DType::F32;
  switch (op) {
    case Op::Add: return arithmetic("+");
    case Op::Sub: return arithmetic("-");
    case Op::Mul: return arithmetic("*");
    case Op::Div: return is_float(type) ? infix("/") : call("quotient_of");
    case Op::Rem: return call(!is_float(type) ? "remainder_of" : single ? "fmodf" : "fmod");
    case Op::Pow: return call(!is_float(type) ? "power_of" : single ? "powf" : "pow");
    case Op::Min: return call("min_of");
    case Op::Max: return call("max_of");
    case Op::And: return infix("&");
    case Op::Or: return infix("|");
    case Op::Xor: return infix("^");
    case Op::ShiftLeft:
    case Op::ShiftRight: return call(ir::name_of(op));
    case Op::Equal: return infix("==");
    case Op::Less: return infix("<");
    case Op::LessEqual: return infix("<=");
    default: fail(ErrorKind::Internal, "{} is not a binary operation", ir::name_of(op));
  }
}

std::string spell(const ir::Instruction& instruction, DType arg_type, std::span<const std::string> args, bool quick) {
  quick &= instruction.type == DType::F32;
  switch (instruction.op) {
    case Op::Constant: return spell_constant(instruction);
    case Op::Cast: return fmt::format("widen(narrow<{}>({}))", element_name(instruction.dtype), args[0]);
    case Op::Bitcast: return spell_bitcast(instruction.type, arg_type, args[0]);
    case Op::Select: return fmt::format("{} ? {} : {}", args[0], args[1], args[2]);
    default:
      if (ir::is_unary(instruction.op)) return spell_unary(instruction.op, arg_type, args[0], quick);
      return spell_binary(instruction.op, arg_type, args[0], args[1]);
  }
}

std::string spell_identity(Op combiner, DType type) {
  if (combiner == Op::Add || combiner == Op::Mul) {
    return fmt::format("{}({})", register_name(type), combiner == Op::Add ? 0 : 1);
  }
  const bool highest = combiner == Op::Min;
  if (is_float(type)) return spell_float(highest ? HUGE_VAL : -HUGE_VAL, type);
  const std::uint64_t lowest = type == DType::I64 ? std::bit_cast<std::uint64_t>(INT64_MIN) : 0;
  return spell_constant({.type = type, .bits = highest ? ~lowest : lowest});
}

std::string spell_combiner(Op combiner, DType type) {
  return fmt::format("[]({0} x, {0} y) -> {0} {{ return {1}; }}", register_name(type),
                     spell_binary(combiner, type, "x", "y"));
}

}  // namespace smelt::backends::cuda
