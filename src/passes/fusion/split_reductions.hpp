#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Takes each reduction out of a Map that has too few rows to occupy `workers`, and computes it in two stages, the
/// first over parts of each row.
void split_reductions(ir::Graph& graph, std::int64_t workers);

/// The lines in each band of a convolution's images, which have a fixed height and width. Nothing leaves them whole.
using BandRule = std::function<std::optional<std::int64_t>(const ir::Graph& graph, const ir::Node& conv)>;

/// Pools a convolution's images in bands of lines first, so that whoever makes a band can pool it too.
void split_pools_into_bands(ir::Graph& graph, const BandRule& lines_of_band);

}  // namespace smelt::passes
