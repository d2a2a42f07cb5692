#pragma once

#include "backends/cuda/ops/generator.hpp"

namespace smelt::backends::cuda {

/// Each query has blocks of its own, which read the keys again.
inline constexpr int kMostQueriesOfStep = 4;

/// Flash decoding: for a few queries, which would leave the tensor cores' tiles and most of the GPU empty.
std::vector<Shortcut> split_attention_shortcuts(const Lowering& lowering, const HookableMaps& hookable);

}  // namespace smelt::backends::cuda
