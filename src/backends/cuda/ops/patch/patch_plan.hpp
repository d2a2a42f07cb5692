#pragma once

#include "backends/cuda/ops/patch/patch_link.hpp"

namespace smelt::backends::cuda {

/// A tensor's patch, as patch.cuh describes it.
struct PatchShape {
  int height = 0;
  int width = 0;
  int channels = 0;  ///< A multiple of 16.
  bool is_slab = false;
  int at = 0;
  int pitch = 0;  ///< 0 if it is not kept on chip.

  int pixels() const { return height * width; }
};

/// How a block makes one link's patch.
struct PatchStep {
  PatchShape input;
  PatchShape result;
  /// A warp's blocks of 16 pixels and its channels in a convolution, and a thread's pixels in a depthwise one.
  int rows = 1;
  int columns = 1;
  int run = 8;  ///< The channels that a thread finishes at once.
  int weights_at = 0;
  // Of a pool: the threads that share a channel, and where they keep its sums.
  int teams = 0;
  int sums_at = 0;
};

struct PatchPlan {
  std::vector<PatchStep> steps;
  int threads = 0;
  int slabs = 1;
  int shared_bytes = 0;
  int weight_bytes = 0;
  int resident = 0;
  // For one patch.
  double busy_cycles = 0;  ///< For which it keeps a multiprocessor's busiest unit from other blocks.
  double lone_cycles = 0;  ///< What it takes with a multiprocessor to itself.
  double moved_bytes = 0;
};

/// The height of the bands in which a pool over this convolution's images is best summed, if it may join its chain.
std::optional<std::int64_t> lines_of_band(const Target& target, const ir::Graph& graph, const ir::Node& conv);

/// The patches and the shares of them that are likely to be fastest. Nothing if none fit.
std::optional<PatchPlan> plan_patches(std::span<const PatchLink> links);
/// How many patches cover the last link's images, down and across.
std::array<ir::Expr, 2> patch_counts(const PatchLink& last, const PatchPlan& plan);
/// How many of them one block must take in a row.
ir::Expr series_length(const PatchLink& last, const PatchPlan& plan);
double predicted_cycles(std::span<const PatchLink> links, const PatchPlan& plan, const ir::Bindings& symbols);

}  // namespace smelt::backends::cuda
