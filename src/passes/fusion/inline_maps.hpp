#pragma once

#include <cstdint>

#include "ir/body_builder.hpp"
#include "ir/graph.hpp"

namespace smelt::passes {

/// Which Maps move into the Maps that read them. Each level includes those before it.
enum class Inlining : std::uint8_t {
  Movement,     ///< Those that only move elements.
  Elementwise,  ///< Those that a Map with no reduction reads in place.
  Sparing,      ///< Those whose work is not repeated much, reductions among them.
  /// Also a sampling that a norm reads several times, a short row's softmax or norm that is then summed, and cheap
  /// arithmetic whose readers are all small.
  All,
};

/// A kernel for no more elements than this costs its launch, and hardly its arithmetic.
inline constexpr double kSmallMap = 1 << 16;

/// Returns whether anything changed.
bool inline_maps(ir::Graph& graph, Inlining level);

/// `value` as a tensor of `dtype` would hand it on, except that it keeps the extra precision of a 16-bit float.
ir::Scalar as_if_stored(ir::Scalar value, DType dtype);

bool has_reduction(const ir::Body& body);
/// Whether it blends elements at computed places, as a Resize or a GridSample does.
bool samples(const ir::Body& body);

}  // namespace smelt::passes
