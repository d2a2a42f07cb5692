#pragma once

#include <array>
#include <optional>

#include "backends/cuda/chain_link.hpp"

namespace smelt::backends::cuda {

/// A node as a link of a chain of patches: one whose results each need a window of the link before it.
struct PatchLink {
  enum class Kind : std::uint8_t { Conv, Depthwise, Map, Pool };
  /// Along the height or the width.
  struct Window {
    std::int64_t taps = 1;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    ir::Expr pad{};

    int input_size(int results) const { return static_cast<int>((results - 1) * stride + (taps - 1) * dilation + 1); }
  };

  ChainLink link;
  Kind kind = Kind::Map;
  std::optional<ir::ValueId> input{};  ///< Unset for a Map that comes first, and reads all that it needs from memory.
  std::array<Window, 2> windows{};
  int input_channels = 0;
  int channels = 0;
  int bands = 1;  ///< Of equal height, which a pool adds up apart.

  /// What its patches cover: its result, or the input of a pool over whole images or their bands.
  ir::ValueId covered() const { return kind == Kind::Pool ? input.value_or(-1) : link.lowering.result(); }
  const ir::Shape& shape() const { return link.lowering.graph().shape(covered()); }
  int taps() const { return static_cast<int>(windows[0].taps * windows[1].taps); }
};

/// Empty if patch_chain.cuh cannot run them.
std::vector<PatchLink> as_patch_links(std::span<const ChainLink> links);

}  // namespace smelt::backends::cuda
