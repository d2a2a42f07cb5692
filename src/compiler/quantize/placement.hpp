#pragma once

#include <map>
#include <vector>

#include "compiler/quantize/products.hpp"

namespace smelt::quantize {

/// Tensors that share their scales, because nodes that only select lie between them.
struct Group {
  /// Those that something computes with. The scales must cover their ranges.
  std::vector<ir::ValueId> measured;
  int axis = 1;                ///< Of the channels.
  bool is_by_channel = true;   ///< Whether each channel can have a scale of its own.
  bool takes_offsets = false;  ///< No convolution reads it and pads it, so an offset folds into its readers' bias.
};

/// One tensor that has an 8-bit form.
struct Site {
  int group = 0;
  bool is_selected = false;   ///< Its producer only selects, and does so from 8-bit tensors.
  bool has_no_float = false;  ///< Every reader takes the 8-bit form, dequantising it if need be.
};

/// Where a graph holds 8 bits.
struct Placement {
  std::map<ir::ValueId, Site> sites;
  std::vector<Group> groups;
};

/// The first factors of `products` get sites. Around convolutions, whose tensors are large, so do those that they are
/// selected from and, with `narrows_residuals`, the shortcuts of residual blocks, whose sums then read 8 bits.
Placement place(const ir::Graph& graph, const Products& products, bool narrows_residuals);

}  // namespace smelt::quantize
