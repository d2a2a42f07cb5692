#pragma once

#include "ampere_tiles.cuh"
#include "hopper_ptx.cuh"

// What Hopper's kernels share.
namespace smelt {

/// Describes a tile to the tensor cores. Adding n moves its start by 16 n bytes. Its runs of eight rows start `kPitch`
/// rows apart. The swizzle follows from the address alone, so a tile may start at any row of what the TMA wrote.
template <int kRowBytes, int kPitch = 8>
SMELT_DEVICE u64 describe_tile(u32 address) {
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  constexpr u64 kEightRows = kPitch * kRowBytes / 16;
  return (address & 0x3FFFF) / 16 | kEightRows << 16 | kEightRows << 32 | kSwizzle << 62;
}

/// The same in every thread, and known by the compiler to be so, which keeps it in a uniform register.
SMELT_DEVICE int warp_index() { return __shfl_sync(0xFFFFFFFFu, int(threadIdx.x / 32), 0); }

template <class T, int kCount>
SMELT_DEVICE void pin(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(values[i]);  // a loop over the range is not always unrolled
}

/// A place in a ring of stages, with the parity of the lap.
template <int kStages>
struct Ring {
  u32 stage = 0;
  u32 parity = 0;

  SMELT_DEVICE void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
  SMELT_DEVICE void advance(u32 steps) {
    parity ^= (stage + steps) / kStages & 1;
    stage = (stage + steps) % kStages;
  }
};

}  // namespace smelt
