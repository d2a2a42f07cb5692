#pragma once

#include "ampere_gemm_scheduler.cuh"

namespace smelt {

/// The epilogue's residual of a short product comes through the stages that its steps leave free, so that its loads do
/// not wait until the sums are whole. A thread copies the runs that it will finish, and so needs no barrier to read
/// them.
template <class P, class Args>
struct StagedResidual {
  using T = AmpereTile<P, Args>;
  static constexpr int kRunBytes = 8 * sizeof(typename P::Residual);
  using Run = Word<kRunBytes>;

  static SMELT_DEVICE void fetch(const Args& a, const T& tile) {
    const auto* const first = P::residual(a, tile.batch, tile.row_of(0), tile.own_column);
#pragma unroll
    for (int i = 0; i < 2 * P::kBlocksDown * P::kRunsAcross; ++i) {
      copy_async<kRunBytes>(tile.shared + offset_of(i),
                            first + (T::rows_to(i) * P::residual_stride(a) + T::columns_to(i)),
                            tile.has_run(i) ? kRunBytes : 0);
    }
  }

  static SMELT_DEVICE Run read(int nth) {
    if constexpr (P::kHasResidual) return *reinterpret_cast<const Run*>(shared_memory() + offset_of(nth));
    return {};
  }

 private:
  static SMELT_DEVICE u32 offset_of(int nth) {
    return P::kResidualAt + (nth * 32 * P::kWarpsDown * P::kWarpsAcross + threadIdx.x) * kRunBytes;
  }
};

}  // namespace smelt
