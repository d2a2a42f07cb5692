#pragma once

#include "scalar.cuh"

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

// The kernels that steer a CUDA graph's conditional nodes.
namespace smelt {

/// Stands for the handle where the host steers.
constexpr u64 kNoCondition = ~0ull;

/// A loop's state. The body reads `iteration`.
struct LoopControl {
  i64 iteration;
  i64 proceeds;
  u64 blocks_done;
};

SMELT_DEVICE void decide(u64 handle, bool value) {
  if (handle != kNoCondition) cudaGraphSetConditional(handle, value);
}

/// The whole grid takes part.
SMELT_DEVICE void copy_bytes(void* to, const void* from, i64 count) {
  const i64 first = i64(blockIdx.x) * blockDim.x + threadIdx.x, stride = i64(gridDim.x) * blockDim.x;
  const u64 misfit = reinterpret_cast<u64>(to) | reinterpret_cast<u64>(from) | u64(count);
  const auto copy_as = [&](auto word) {
    using Unit = decltype(word);
    for (i64 i = first; i < count / i64(sizeof word); i += stride) {
      static_cast<Unit*>(to)[i] = static_cast<const Unit*>(from)[i];
    }
  };
  misfit % 16 == 0 ? copy_as(Word<16>{}) : misfit % 4 == 0 ? copy_as(Word<4>{}) : copy_as(Word<1>{});
}

SMELT_DEVICE void start_loop(u64 handle, LoopControl* control, bool proceeds) {
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  *control = {0, proceeds, 0};
  decide(handle, proceeds);
}

/// The last block to arrive moves the count on, since the others have read it by then.
SMELT_DEVICE void end_iteration(u64 handle, LoopControl* control, i64 iteration, bool proceeds) {
  __syncthreads();
  if (threadIdx.x != 0 || atomicAdd(&control->blocks_done, 1) + 1 != gridDim.x) return;
  *control = {iteration + 1, proceeds, 0};
  decide(handle, proceeds);
}

}  // namespace smelt
