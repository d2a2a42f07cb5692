#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "ir/body.hpp"

namespace smelt::backends::cpu {

/// A set of axes, one bit each.
using Axes = std::uint64_t;
inline constexpr int kNoAxis = -1;
constexpr Axes bit_of(int axis) { return axis == kNoAxis ? 0 : Axes{1} << static_cast<unsigned>(axis); }

/// A Map at one shape. No symbol is left, and each load's index is one address in its operand's buffer.
struct LoopSpace {
  ir::Body body;
  ir::Expr store;  ///< The output's address.
  Dims extents;    ///< Of the output's axes, then of the reduced ones.
  int rank = 0;
  int packed_axis = kNoAxis;    ///< Each step along it stands for four Bools.
  bool has_exact_sums = false;  ///< Its sums in floats are all of small integers.

  int axis_count() const { return static_cast<int>(extents.size()); }
  std::int64_t extent(int axis) const { return axis == kNoAxis ? 1 : extents[static_cast<std::size_t>(axis)]; }
  Axes output_axes() const { return bit_of(rank) - 1; }
  /// The number of points that `axes` span.
  std::int64_t volume(Axes axes) const;
  ir::Index coords() const { return ir::coords_of(ir::to_shape(extents)); }
  /// Replaces coordinate i by `coords[i]` everywhere.
  void substitute(const ir::Index& coords);
};

/// Binds the symbols, splits axes to remove divisions, and merges axes that every access walks as one. An Accumulator
/// becomes a load of the last operand.
LoopSpace make_loop_space(const ir::Body& body, std::span<const View> operands, const View& output, const Dims& reduced,
                          const ir::Bindings& symbols);

/// The axis of a term that is a multiple of one coordinate, else `kNoAxis`.
int linear_axis(const ir::Term& term);
/// The step of `address` along `axis`, if that is a constant. `masks` are those of the instructions that it refers to.
std::optional<std::int64_t> step_along(const ir::Expr& address, int axis, std::span<const Axes> masks = {});

}  // namespace smelt::backends::cpu
