#pragma once

#include <bit>
#include <cstdint>

#include "ir/body.hpp"

namespace smelt::reference {

/// One value of a register type, encoded as `ir::Instruction::bits` is: an integer, or a double for both float types.
/// A string is its address, or 0 if empty, so it can be moved and selected but not computed with.
struct Register {
  std::uint64_t bits = 0;

  static Register of_float(double value) { return {std::bit_cast<std::uint64_t>(value)}; }
  static Register of_integer(std::int64_t value) { return {static_cast<std::uint64_t>(value)}; }
  static Register of_bool(bool value) { return {value ? 1U : 0U}; }

  double as_float() const { return std::bit_cast<double>(bits); }
  std::int64_t as_integer() const { return static_cast<std::int64_t>(bits); }
  bool as_bool() const { return bits != 0; }
};

/// Element `position` of an array of `dtype`, in that type's register.
Register load(DType dtype, const void* data, std::int64_t position);
/// Casts `value`, of the register type `from`, and writes it to an array of `dtype`.
void store(DType dtype, void* data, std::int64_t position, Register value, DType from);

/// `Op::Cast` from a register type to any element type.
Register cast(Register value, DType from, DType to);
/// `Op::Bitcast` between two register types.
Register bitcast(Register value, DType from, DType to);
/// A unary operation on the register type `type`.
Register apply(ir::Op op, DType type, Register a);
/// A binary operation; `type` is the operands' register type.
Register apply(ir::Op op, DType type, Register a, Register b);
/// What a reduction over nothing gives.
Register identity_of(ir::Op reduction, DType type);

}  // namespace smelt::reference
