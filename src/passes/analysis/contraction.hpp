#pragma once

#include "ir/body_builder.hpp"

// A MatMul or Conv as a sum of products.
namespace smelt::passes {

/// What the sum runs over: the depth of a MatMul; the taps and then one group's input channels of a Conv.
ir::Shape summed_extents(const ir::Graph& graph, const ir::Node& anchor);
/// Factor `slot` (0 or 1) of the product that the output at `at` adds at `summed`. Padding reads as 0.
ir::Scalar load_factor(ir::BodyBuilder& builder, const ir::Graph& graph, const ir::Node& anchor, int slot,
                       const ir::Index& at, const ir::Index& summed);
/// Whether the sum has that product at all. A transposed convolution has none for a tap that meets no input, which
/// shows if the weight is not finite.
ir::Scalar takes_part(ir::BodyBuilder& builder, const ir::Graph& graph, const ir::Node& anchor, const ir::Index& at,
                      const ir::Index& summed);
/// Whether they are a constant with no infinity and no NaN, so that a product with a zero may be added or left out.
bool has_finite_weights(const ir::Graph& graph, const ir::Node& anchor);
/// Where a Conv's second factor lies in its weights.
ir::Index weight_index(const ir::Graph& graph, const ir::Node& conv, const ir::Index& at, const ir::Index& summed);
/// The output's axis that the bias runs along.
std::size_t bias_axis(const ir::Graph& graph, const ir::Node& anchor);

}  // namespace smelt::passes
