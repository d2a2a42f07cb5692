#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

struct Activation {
  enum class Kind : std::uint8_t { None, Clamp, Sigmoid, Silu, HardSwish, Gelu };
  Kind kind = Kind::None;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// An epilogue that the matrix kernels apply themselves: `activation(accumulator * scale + before) + after`.
struct PostOps {
  float scale = 1;
  std::optional<View> before;  ///< Floats, in the output's shape, as is `after`.
  Activation activation;
  std::optional<View> after;
};

/// What a load reads, over coordinates of these extents. Nothing unless it is unguarded and linear in them.
std::optional<View> strided_load(const Site& site, std::span<const ir::ValueId> operands, const Dims& dims,
                                 const ir::Instruction& load);
/// Likewise for an epilogue's load, in the output's shape.
std::optional<View> strided_load(const Site& site, const ir::Node& anchor, const ir::Instruction& load);
/// Nothing if the anchor's epilogue, or the attention's score, has another form.
std::optional<PostOps> recognise_post_ops(const Site& site, const ir::Node& anchor);

}  // namespace smelt::backends::cpu
