#pragma once

#include <span>
#include <string>

#include "ir/body.hpp"

namespace smelt::backends::cuda {

/// The device code of a constant, cast, selection, or unary or binary operation on `args`, whose first is of
/// `arg_type`. `quick` allows the forms that are only as exact as FP16.
std::string spell(const ir::Instruction& instruction, DType arg_type, std::span<const std::string> args, bool quick);
std::string spell_binary(ir::Op op, DType type, const std::string& a, const std::string& b);
/// What a fold with `combiner` starts from.
std::string spell_identity(ir::Op combiner, DType type);
/// A lambda that applies `combiner`.
std::string spell_combiner(ir::Op combiner, DType type);

}  // namespace smelt::backends::cuda
