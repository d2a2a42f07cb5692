#pragma once

#include <optional>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

inline constexpr int kQueryTile = 64;

/// A score that is its product times a positive `scale`, but for a mask that is added to it or put in its place.
struct LinearScore {
  double scale = 1;
  bool has_mask = false;
};

std::optional<LinearScore> as_linear(const ir::Body& score);

/// How many keys the attention's kernel takes at a time.
int key_tile_of(const Compilation& compilation, const ir::Graph& graph, const ir::Node& attention);

/// Gives each attention whose mask may hide whole tiles one more input: U8 [B or 1, query tiles, key tiles], with the
/// numbers of `TileKind` in online_softmax.cuh. Layers that share a mask share that too.
///
/// An infinity or a NaN passes through a mask, so a further input, U8 [B, heads, key tiles], marks the tiles that hold
/// one. A decoder has none: what its mask hides is no part of the sequence, and may never have been written.
void classify_mask_tiles(const Compilation& compilation, ir::Graph& graph);
/// That input's slot, if the attention has it.
std::optional<int> tile_kinds_slot(const ir::Graph& graph, const ir::Node& attention);

/// Whether the score depends on something that differs along both the queries and the keys.
bool has_pairwise_mask(const ir::Body& score);

}  // namespace smelt::backends::cuda
