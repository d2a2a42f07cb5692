#pragma once

#include "ir/builder.hpp"

// The statistics of an image in the form in which a convolution's tiles can give them. The pixels of all the images
// are counted through, and cut into strips. A *part* is what a strip has of one image.
namespace smelt::passes {

inline constexpr std::int64_t kStripPixels = 16;

/// Of an [N, C, spatial...] tensor with a fixed count of pixels, F32 [N, C / `joined`, parts, 2]: each part's sum and
/// sum of squares, over one channel or two. The last part may be empty.
ir::ValueId add_strip_moments(ir::Builder& builder, ir::ValueId images, std::int64_t joined);
bool is_strip_moments(const ir::Graph& graph, const ir::Node& node);

}  // namespace smelt::passes
