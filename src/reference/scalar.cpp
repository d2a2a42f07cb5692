#include "reference/scalar.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "base/fail.hpp"
#include "base/small_float.hpp"

namespace smelt::reference {
namespace {

using ir::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_float_register(DType type) { return type == DType::F32 || type == DType::F64; }

// Computing in double and rounding once gives the correctly rounded float result of each basic operation.
Register rounded(double value, DType type) {
  return Register::of_float(type == DType::F32 ? static_cast<float>(value) : value);
}

[[noreturn]] void fail_operation(Op op, DType type) {
  fail(ErrorKind::Internal, "the operation '{}' is not defined on {}", name_of(op), name_of(type));
}

Register wrapped(std::uint64_t bits, DType dtype) {
  const int spare = 64 - bits_of(dtype);
  if (is_signed_integer(dtype)) return Register::of_integer(static_cast<std::int64_t>(bits << spare) >> spare);
  return {bits << spare >> spare};
}

std::uint64_t truncated(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  if (dtype == DType::U64 && value >= 0) return value >= 0x1p64 ? ~std::uint64_t{0} : static_cast<std::uint64_t>(value);
  if (value >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(std::max(value, -0x1p63)));
}

template <class Float>
Float as(Register value, DType from) {
  if (is_float_register(from)) return static_cast<Float>(value.as_float());
  return from == DType::I64 ? static_cast<Float>(value.as_integer()) : static_cast<Float>(value.bits);
}

std::string_view text_of(Register value) {
  const auto* text = std::bit_cast<const std::string*>(value);
  return text == nullptr ? std::string_view() : *text;
}

std::uint64_t load_bits(std::size_t size, const void* data, std::int64_t position) {
  switch (size) {
    case 1: return static_cast<const std::uint8_t*>(data)[position];
    case 2: return static_cast<const std::uint16_t*>(data)[position];
    case 4: return static_cast<const std::uint32_t*>(data)[position];
    default: return static_cast<const std::uint64_t*>(data)[position];
  }
}

void store_bits(std::size_t size, void* data, std::int64_t position, std::uint64_t bits) {
  switch (size) {
    case 1: static_cast<std::uint8_t*>(data)[position] = static_cast<std::uint8_t>(bits); break;
    case 2: static_cast<std::uint16_t*>(data)[position] = static_cast<std::uint16_t>(bits); break;
    case 4: static_cast<std::uint32_t*>(data)[position] = static_cast<std::uint32_t>(bits); break;
    default: static_cast<std::uint64_t*>(data)[position] = bits;
  }
}

double apply_float(Op op, double a) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sigmoid: return 1 / (1 + std::exp(-a));
    default: fail_operation(op, DType::F64);
  }
}

double apply_float(Op op, double a, double b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return std::isnan(b) || b < a ? b : a;
    case Op::Max: return std::isnan(b) || b > a ? b : a;
    default: fail_operation(op, DType::F64);
  }
}

std::uint64_t power(std::uint64_t base, std::uint64_t exponent) {
  std::uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1U, base *= base) {
    if ((exponent & 1U) != 0) result *= base;
  }
  return result;
}

std::uint64_t apply_unsigned(Op op, std::uint64_t a, std::uint64_t b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return b == 0 ? 0 : a / b;
    case Op::Rem: return b == 0 ? 0 : a % b;
    case Op::Pow: return power(a, b);
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return b > 63 ? 0 : a << b;
    case Op::ShiftRight: return b > 63 ? 0 : a >> b;
    default: fail_operation(op, DType::U64);
  }
}

// Only what the sign changes is here; the rest wraps as unsigned arithmetic does.
Register apply_signed(Op op, Register left, Register right) {
  const std::int64_t a = left.as_integer();
  const std::int64_t b = right.as_integer();
  switch (op) {
    case Op::Div: return b == -1 ? Register{0 - left.bits} : Register::of_integer(b == 0 ? 0 : a / b);
    case Op::Rem: return Register::of_integer(b == 0 || b == -1 ? 0 : a % b);
    case Op::Pow: return {b < 0 && a != 1 && a != -1 ? 0 : power(left.bits, right.bits)};
    case Op::Min: return a < b ? left : right;
    case Op::Max: return a < b ? right : left;
    case Op::ShiftRight: return Register::of_integer(a >> std::min<std::uint64_t>(right.bits, 63));
    default: return {apply_unsigned(op, left.bits, right.bits)};
  }
}

template <class T>
Register compare(Op op, T a, T b) {
  if (op == Op::Equal) return Register::of_bool(a == b);
  return Register::of_bool(op == Op::Less ? a < b : a <= b);
}

}  // namespace

Register load(DType dtype, const void* data, std::int64_t position) {
  switch (dtype) {
    case DType::F32: return Register::of_float(static_cast<const float*>(data)[position]);
    case DType::F64: return Register::of_float(static_cast<const double*>(data)[position]);
    case DType::Bool: return Register::of_bool(load_bits(1, data, position) != 0);
    case DType::String: return std::bit_cast<Register>(static_cast<const std::string*>(data) + position);
    default: break;
  }
  const std::uint64_t bits = load_bits(size_of(dtype), data, position);
  if (!is_float(dtype)) return wrapped(bits, dtype);
  return Register::of_float(decode_small_float(dtype, static_cast<std::uint16_t>(bits)));
}

void store(DType dtype, void* data, std::int64_t position, Register value, DType from) {
  if (dtype == DType::F32) {
    static_cast<float*>(data)[position] = as<float>(value, from);
  } else if (dtype == DType::String) {
    static_cast<std::string*>(data)[position] = text_of(value);
  } else if (is_small_float(dtype)) {
    store_bits(size_of(dtype), data, position, encode_small_float(dtype, as<double>(value, from)));
  } else {
    const int spare = 64 - bits_of(dtype);
    store_bits(size_of(dtype), data, position, cast(value, from, dtype).bits << spare >> spare);
  }
}

Register cast(Register value, DType from, DType to) {
  switch (to) {
    case DType::F32: return Register::of_float(as<float>(value, from));
    case DType::F64: return Register::of_float(as<double>(value, from));
    case DType::Bool: return Register::of_bool(as<double>(value, from) != 0);
    case DType::String: return value;
    default: break;
  }
  if (is_float(to)) return Register::of_float(decode_small_float(to, encode_small_float(to, as<double>(value, from))));
  return wrapped(is_float_register(from) ? truncated(value.as_float(), to) : value.bits, to);
}

Register bitcast(Register value, DType from, DType to) {
  if (from == DType::F32) return {std::bit_cast<std::uint32_t>(static_cast<float>(value.as_float()))};
  if (to == DType::F32) return Register::of_float(std::bit_cast<float>(static_cast<std::uint32_t>(value.bits)));
  return value;
}

Register apply(Op op, DType type, Register a) {
  if (is_float_register(type)) return rounded(apply_float(op, a.as_float()), type);
  switch (op) {
    case Op::Neg: return {0 - a.bits};
    case Op::Abs: return type == DType::I64 && a.as_integer() < 0 ? Register{0 - a.bits} : a;
    case Op::Not: return type == DType::Bool ? Register::of_bool(!a.as_bool()) : Register{~a.bits};
    default: fail_operation(op, type);
  }
}

Register apply(Op op, DType type, Register a, Register b) {
  if (is_float_register(type)) {
    if (is_comparison(op)) return compare(op, a.as_float(), b.as_float());
    return rounded(apply_float(op, a.as_float(), b.as_float()), type);
  }
  if (type == DType::I64)
    return is_comparison(op) ? compare(op, a.as_integer(), b.as_integer()) : apply_signed(op, a, b);
  if (type == DType::String) return compare(op, text_of(a), text_of(b));
  if (is_comparison(op)) return compare(op, a.bits, b.bits);
  const Register result{apply_unsigned(op, a.bits, b.bits)};
  return type == DType::Bool ? Register::of_bool(result.as_bool()) : result;
}

Register identity_of(Op reduction, DType type) {
  if (reduction == Op::ReduceSum) return {};
  if (reduction == Op::ReduceProd) return cast(Register{1}, DType::U64, type);
  const bool highest = reduction == Op::ReduceMin;
  if (type == DType::Bool) return Register::of_bool(highest);
  if (type == DType::U64 && !highest) return {};
  return cast(Register::of_float(highest ? kInfinity : -kInfinity), DType::F64, type);
}

}  // namespace smelt::reference
