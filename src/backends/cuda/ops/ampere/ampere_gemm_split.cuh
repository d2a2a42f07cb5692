#pragma once

#include "ampere_gemm_scheduler.cuh"

namespace smelt {

/// Split-K. Each of a tile's blocks leaves its sums in the workspace and takes a ticket. The last adds them all up, in
/// a fixed order, and it alone gets true. No block waits for another, so they need not run at once.
template <class P, class Args>
SMELT_DEVICE bool join_partial_sums(const Args& a, const AmpereTile<P, Args>& tile,
                                    typename AmpereTile<P, Args>::Sums& sums) {
  using Sum = typename P::Sum;
  constexpr int kThreads = AmpereTile<P, Args>::kThreads, kWords = 4 * P::kBlocksDown * P::kRunsAcross;
  const u32 splits = P::splits(a);
  if (splits == 1) return true;
  const auto sum_at = [&](int word, int i) -> Sum& {
    return sums[word / (4 * P::kRunsAcross)][word % (4 * P::kRunsAcross) * 4 + i];
  };
  uint4* const parts =
      reinterpret_cast<uint4*>(P::partial_sums(a)) + (tile.index * splits * kWords * kThreads + threadIdx.x);
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    const auto bits = [&](int i) { return bit_cast<u32>(sum_at(word, i)); };
    parts[(tile.rank * kWords + word) * kThreads] = uint4{bits(0), bits(1), bits(2), bits(3)};
  }
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    // The last ticket wraps the count round to 0, for the next run.
    is_last = atomicInc(P::tickets(a) + tile.index, splits - 1) == splits - 1;
    __threadfence();
  }
  if (!__syncthreads_or(is_last)) return false;
#pragma unroll
  for (int i = 0; i < 4 * kWords; ++i) sum_at(i / 4, i % 4) = 0;
#pragma unroll kWords <= 4 ? 4 : kWords <= 8 ? 2 : 1
  for (u32 rank = 0; rank < splits; ++rank) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const auto part = bit_cast<Array<Sum, 4>>(__ldcg(parts + (rank * kWords + word) * kThreads));
#pragma unroll
      for (int i = 0; i < 4; ++i) sum_at(word, i) += part.at[i];
    }
  }
  return true;
}

}  // namespace smelt
