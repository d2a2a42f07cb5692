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

template <class Unit>
SMELT_DEVICE void copy_in(void* to, const void* from, i64 bytes) {
  const i64 stride = i64(gridDim.x) * blockDim.x;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < bytes / i64(sizeof(Unit)); i += stride) {
    static_cast<Unit*>(to)[i] = static_cast<const Unit*>(from)[i];
  }
}

/// The whole grid takes part.
SMELT_DEVICE void copy_bytes(void* to, const void* from, i64 bytes) {
  const u64 misfit = reinterpret_cast<u64>(to) | reinterpret_cast<u64>(from) | u64(bytes);
  if (misfit % 16 == 0) return copy_in<Word<16>>(to, from, bytes);
  if (misfit % 4 == 0) return copy_in<Word<4>>(to, from, bytes);
  copy_in<Word<1>>(to, from, bytes);
}

SMELT_DEVICE void start_loop(u64 handle, LoopControl* control, bool proceeds) {
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  *control = {0, proceeds, 0};
  decide(handle, proceeds);
}

/// The last block to arrive moves the count on, since the others have read it by then. A fault ends the loop,
/// which is how the host cancels one. That word is in the host's memory, so it is seldom read.
SMELT_DEVICE void end_iteration(u64 handle, LoopControl* control, i64 iteration, bool proceeds,
                                const volatile u32* fault = nullptr) {
  __syncthreads();
  if (threadIdx.x != 0 || atomicAdd(&control->blocks_done, 1) + 1 != gridDim.x) return;
  if (fault != nullptr && iteration % 64 == 63 && *fault != 0) proceeds = false;
  *control = {iteration + 1, proceeds, 0};
  decide(handle, proceeds);
}

}  // namespace smelt
