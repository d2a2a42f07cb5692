#pragma once

#include <set>
#include "ir/graph.hpp"

namespace smelt::passes {

struct NormSplitting {
  std::int64_t workers = 1;
  bool splits_small_norms = false;  ///< For a device on which a further kernel costs little.
  /// A norm over all the channels has parts of each too, which spares it a division for each element.
  bool by_channel = false;
};

/// Makes a norm whose rows are long, or span both channels and pixels as a GroupNorm's do, read its tensor just twice,
/// in any layout. One Map takes the mean and the spread of parts of each channel, enough of them for the workers. A
/// small one joins those, and what is left of the norm is elementwise. The `measurable` tensors get the statistics of
/// strip_moments.hpp, where that pays.
void split_norms(ir::Graph& graph, const NormSplitting& how, const std::set<ir::ValueId>& measurable = {});
/// Their results.
std::set<ir::ValueId> find_norms_to_split(const ir::Graph& graph, const NormSplitting& how = {});

}  // namespace smelt::passes
