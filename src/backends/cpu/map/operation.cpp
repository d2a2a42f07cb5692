#include "backends/cpu/map/operation.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <type_traits>

#include "backends/cpu/map/storage.hpp"
#include "backends/cpu/simd/simd.hpp"

// Floats take the vector kernels, the common operations on other types take the loops here, and the rest are computed
// lane by lane as the reference evaluator defines them.
namespace smelt::backends::cpu {
namespace {

using ir::Op;
using reference::Register;

Register read_lane(const void* lanes, DType type, std::int64_t lane) {
  if (type == DType::Bool) return Register::of_bool(static_cast<const Truth*>(lanes)[lane] != 0);
  return reference::load(type, lanes, lane);
}

void write_lane(void* lanes, DType type, std::int64_t lane, Register value) {
  if (type == DType::Bool) {
    static_cast<Truth*>(lanes)[lane] = value.as_bool() ? -1 : 0;
  } else {
    reference::store(type, lanes, lane, value, type);
  }
}

void apply_reference(const Registers& r) {
  const auto [op, type, target] = r.signature;
  const DType result_type = ir::register_type(target);
  for (std::int64_t i = 0; i < r.lanes(); ++i) {
    Register value = read_lane(r.args[0], type, i);
    if (op == Op::Cast) {
      value = reference::cast(value, type, target);
    } else if (ir::is_unary(op)) {
      value = reference::apply(op, type, value);
    } else {
      value = reference::apply(op, type, value, read_lane(r.args[1], type, i));
    }
    write_lane(r.result, result_type, i, value);
  }
}

void fold_reference(const Registers& r) {
  const DType type = r.signature.operand;
  const Op combiner = ir::combiner_of(r.signature.op);
  for (std::int64_t row = 0; row < r.rows; ++row) {
    Register total = read_lane(r.args[0], type, row * r.columns);
    for (std::int64_t i = 1; i < r.columns; ++i) {
      total = reference::apply(combiner, type, total, read_lane(r.args[0], type, row * r.columns + i));
    }
    write_lane(r.result, type, row, total);
  }
}

template <class T>
auto as_lane(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return -static_cast<Truth>(value);
  } else {
    return value;
  }
}

template <class T, class Function>
void unary(const Registers& r) {
  auto* out = r.out<decltype(as_lane(Function{}(T{})))>();
  const T* a = r.in<T>(0);
  const std::int64_t count = r.lanes();
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = as_lane(Function{}(a[i]));
}

template <class T, class Function>
void binary(const Registers& r) {
  auto* out = r.out<decltype(as_lane(Function{}(T{}, T{})))>();
  const T* a = r.in<T>(0);
  const T* b = r.in<T>(1);
  const std::int64_t count = r.lanes();
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = as_lane(Function{}(a[i], b[i]));
}

template <class T, class Function>
void fold(const Registers& r) {
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const T* terms = r.in<T>(0) + row * r.columns;
    T total = terms[0];
    for (std::int64_t i = 1; i < r.columns; ++i) total = Function{}(total, terms[i]);
    r.out<T>()[row] = total;
  }
}

void select_wide(const Registers& r) {
  for (std::int64_t i = 0; i < r.lanes(); ++i) {
    r.out<std::int64_t>()[i] = r.in<std::int64_t>(r.in<Truth>(0)[i] != 0 ? 1 : 2)[i];
  }
}

void spread_wide(const Registers& r) {
  for (std::int64_t row = 0; row < r.rows; ++row) {
    std::fill_n(r.out<std::int64_t>() + row * r.columns, r.columns, r.in<std::int64_t>(0)[row]);
  }
}

template <class From, class To>
void convert(const Registers& r) {
  unary<From, decltype([](From a) { return static_cast<To>(a); })>(r);
}

template <class T>
Operation ordering(Op op) {
  using Least = decltype([](T a, T b) { return std::isnan(b) || b < a ? b : a; });
  using Greatest = decltype([](T a, T b) { return std::isnan(b) || b > a ? b : a; });
  switch (op) {
    case Op::Equal: return binary<T, std::equal_to<>>;
    case Op::Less: return binary<T, std::less<>>;
    case Op::LessEqual: return binary<T, std::less_equal<>>;
    case Op::Min: return binary<T, Least>;
    case Op::Max: return binary<T, Greatest>;
    case Op::ReduceMin: return fold<T, Least>;
    case Op::ReduceMax: return fold<T, Greatest>;
    default: return nullptr;
  }
}

// Integers of either sign use the unsigned form, which wraps.
template <class T>
Operation ring(Op op) {
  switch (op) {
    case Op::Neg: return unary<T, std::negate<>>;
    case Op::Add: return binary<T, std::plus<>>;
    case Op::Sub: return binary<T, std::minus<>>;
    case Op::Mul: return binary<T, std::multiplies<>>;
    case Op::ReduceSum: return fold<T, std::plus<>>;
    default: return nullptr;
  }
}

template <class T>
Operation bitwise(Op op) {
  switch (op) {
    case Op::Not: return unary<T, std::bit_not<>>;
    case Op::And: return binary<T, std::bit_and<>>;
    case Op::Or: return binary<T, std::bit_or<>>;
    case Op::Xor: return binary<T, std::bit_xor<>>;
    default: return nullptr;
  }
}

// Integers of either sign, with a count outside [0, 63] shifting every bit out.
template <class T>
Operation shifts(Op op) {
  using Left = decltype([](std::uint64_t a, std::uint64_t count) { return count < 64 ? a << count : 0; });
  using Right = decltype([](T a, T count) -> T {
    return static_cast<std::uint64_t>(count) < 64 ? a >> count : a >> 32U >> 32U;  // NOLINT(*-signed-bitwise)
  });
  if (op == Op::ShiftLeft) return binary<std::uint64_t, Left>;
  return op == Op::ShiftRight ? binary<T, Right> : nullptr;
}

struct Truncate {
  std::int64_t operator()(double a) const {
    if (std::abs(a) < 0x1p63) return static_cast<std::int64_t>(a);
    return reference::cast(Register::of_float(a), DType::F64, DType::I64).as_integer();
  }
};

// Through memory of the target's type, whose registers have the operand's encoding.
void narrow(const Registers& r) {
  constexpr std::int64_t kChunk = 256;
  const Storage& storage = storage_of(r.signature.target, r.signature.operand);
  const std::int64_t size = lane_bytes(r.signature.operand);
  alignas(8) std::array<std::byte, kChunk * 8> stored;  // NOLINT(*-member-init): written before it is read
  for (std::int64_t i = 0; i < r.lanes(); i += kChunk) {
    const std::int64_t count = std::min(kChunk, r.lanes() - i);
    storage.write(stored.data(), 1, r.in<std::byte>(0) + i * size, count);
    storage.read(r.out<std::byte>() + i * size, stored.data(), 1, count);
  }
}

template <class Float>
void truncate(const Registers& r) {
  unary<Float, Truncate>(r);
  if (r.signature.target == DType::I64) return;
  narrow({r.result, {r.result}, r.rows, r.columns, {Op::Cast, DType::I64, r.signature.target}});
}

Operation conversion(DType from, DType to) {
  if (from == ir::register_type(to) || (is_integer(from) && is_integer(to))) return narrow;
  if (from == DType::F32 && to == DType::F64) return convert<float, double>;
  if (is_float(from) && ir::register_type(to) == DType::I64)
    return from == DType::F32 ? truncate<float> : truncate<double>;
  if (from == DType::I64 && to == DType::F64) return convert<std::int64_t, double>;
  if (from == DType::Bool && is_integer(to))
    return unary<Truth, decltype([](Truth a) -> std::int64_t { return a != 0 ? 1 : 0; })>;
  if (from == DType::F32 && to == DType::Bool) return convert<float, bool>;
  if (from == DType::F64 && to == DType::F32) return convert<double, float>;
  if (from == DType::I64 && to == DType::F32) return convert<std::int64_t, float>;
  if (from == DType::I64 && to == DType::Bool) return convert<std::int64_t, bool>;
  if (from == DType::U64 && to == DType::F32) return convert<std::uint64_t, float>;
  if (from == DType::Bool && to == DType::F32)
    return unary<Truth, decltype([](Truth a) { return a != 0 ? 1.F : 0.F; })>;
  return apply_reference;
}

Operation bitcast(DType from, DType to) {
  if (from == DType::F32) return convert<std::uint32_t, std::uint64_t>;
  return to == DType::F32 ? convert<std::uint64_t, std::uint32_t> : convert<std::uint64_t, std::uint64_t>;
}

template <class T>
Operation library(Op op) {
  switch (op) {
    case Op::Abs: return unary<T, decltype([](T a) { return std::abs(a); })>;
    case Op::Floor: return unary<T, decltype([](T a) { return std::floor(a); })>;
    case Op::Sin: return unary<T, decltype([](T a) { return std::sin(a); })>;
    case Op::Cos: return unary<T, decltype([](T a) { return std::cos(a); })>;
    case Op::Div: return binary<T, std::divides<>>;
    case Op::Pow: return binary<T, decltype([](T a, T b) { return std::pow(a, b); })>;
    default: return nullptr;
  }
}

Operation typed_operation(Op op, DType type) {
  const auto either = [](Operation a, Operation b) { return a != nullptr ? a : b; };
  const Operation wrapping = either(ring<std::uint64_t>(op), bitwise<std::uint64_t>(op));
  switch (type) {
    case DType::F32: return either(simd().float_operation(op), library<float>(op));
    case DType::F64: return either(library<double>(op), either(ring<double>(op), ordering<double>(op)));
    case DType::I64: return either(wrapping, either(shifts<std::int64_t>(op), ordering<std::int64_t>(op)));
    case DType::U64: return either(wrapping, shifts<std::uint64_t>(op));
    default: return bitwise<Truth>(op);
  }
}

}  // namespace

std::uint64_t lane_of(Register value, DType register_type) {
  if (register_type == DType::F32) return std::bit_cast<std::uint32_t>(static_cast<float>(value.as_float()));
  return register_type == DType::Bool && value.as_bool() ? ~std::uint64_t{0} : value.bits;
}

Operation operation_for(const Signature& signature) {
  const auto [op, type, target] = signature;
  if (op == Op::Cast) return conversion(type, target);
  if (op == Op::Bitcast) return bitcast(type, target);
  if (op == Op::Select) return lane_bytes(type) == 4 ? simd().float_operation(op) : select_wide;
  if (const Operation operation = typed_operation(op, type)) return operation;
  return ir::is_reduction(op) ? fold_reference : apply_reference;
}

Operation narrowing_operation() { return narrow; }

Operation spread_operation(DType register_type) { return lane_bytes(register_type) == 4 ? simd().spread : spread_wide; }

void floor_divide(const Registers& registers) {
  binary<std::int64_t, decltype([](std::int64_t a, std::int64_t b) -> std::int64_t {
           if (b <= 0) return 0;
           // Nearly every index fits 32 bits, whose division is several times faster.
           if (static_cast<std::uint64_t>(a) <= UINT32_MAX && b <= UINT32_MAX) {
             return static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b);
           }
           return a / b - (a % b < 0 ? 1 : 0);
         })>(registers);
}

}  // namespace smelt::backends::cpu
