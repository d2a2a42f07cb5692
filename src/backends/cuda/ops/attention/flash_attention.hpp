#pragma once

#include "backends/cuda/codegen/kernel_writer.hpp"

namespace smelt::backends::cuda {

/// Whether hopper_attention_follower.cuh can finish the attention, given its factors.
bool can_follow_projection(const Lowering& attention);
/// Defines its `Problem`, for the attention that the writer has gone on to.
void define_attention_follower(KernelWriter& writer, int most_tokens, int shared_at, int shared_bytes);

}  // namespace smelt::backends::cuda
