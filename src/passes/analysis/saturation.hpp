#pragma once

#include <optional>

#include "ir/body.hpp"

// Recognises quantisation in a body, so that a back end can use the one instruction that does it.
namespace smelt::passes {

/// x, if instruction `id` rounds the F32 instruction x to nearest even and saturates it to I8, U8 or F8E4M3FN.
std::optional<int> saturated_steps(const ir::Body& body, int id);
/// x, if instruction `id` is `op` of x and the constant `bound`.
std::optional<int> bounded(const ir::Body& body, int id, ir::Op op, double bound);

struct Scaled {
  int source = 0;
  double scale = 1;
};
/// Instruction `id` as another times a finite constant, or else as itself times 1.
Scaled without_scale(const ir::Body& body, int id);

}  // namespace smelt::passes
