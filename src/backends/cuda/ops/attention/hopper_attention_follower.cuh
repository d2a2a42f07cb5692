#pragma once

#include "hopper_attention.cuh"
#include "hopper_gemm.cuh"

namespace smelt {

/// The attention of a short sequence, in the kernel of its projection. A tile of that product, `Leader`, holds one
/// head's queries, keys and values. Each warp keeps its queries in registers, and shares the rest with the tile's
/// warps.
template <class Leader, class P, class Args>
struct HopperAttentionFollower {
  using L = HopperGemmLayout<Leader>;
  using Projected = u32[3 * P::kDepthSteps][4];
  static constexpr u32 kSharedAt = P::kSharedAt;
  static constexpr u32 kRowBytes = 128;
  // Warpgroups that take turns each have half of the keys' and values' rows, unless a tile needs them all.
  static constexpr bool kTakesTurnsAtKeys = Leader::kSlabs > 1;
  static constexpr u32 kValues = 64 * Leader::kGroups * kRowBytes;
  static constexpr u32 kResults = 2 * kValues;
  static constexpr u32 kWritten = 3 * kValues;
  static constexpr u32 kFree = kWritten + 8 * Leader::kGroups;
  static_assert(kFree + 8 * Leader::kGroups <= P::kSharedBytes, "the launch gives too little shared memory");

  SMELT_DEVICE void init_barriers() const {
    if (lane < 2 * Leader::kGroups) barrier_init(shared + kWritten + 8 * lane, L::kTileWarps);
  }
  SMELT_DEVICE void request_weights() const {}
  SMELT_DEVICE void request_residual(const Tile&) const {}

  template <class... None>
  SMELT_DEVICE void follow(const Tile& tile, u32 round, Projected (&projected)[Leader::kSlabs]) const {
    const int turn = warp / L::kTileWarps, first_token = tile.row % L::kTileRows;
    const u32 keys = shared + (kTakesTurnsAtKeys ? 0 : turn * L::kTileRows * kRowBytes);
    barrier_wait(shared + kFree + 8 * turn, (round & 1) ^ (kTakesTurnsAtKeys ? turn ^ 1 : 1));
#pragma unroll
    for (int slab = 0; slab < Leader::kSlabs; ++slab) share(projected[slab], keys, first_token + 64 * slab);
    publish_shared();
    __syncwarp();
    if (lane == 0) barrier_arrive(shared + kWritten + 8 * turn);
    barrier_wait(shared + kWritten + 8 * turn, round & 1);
#pragma unroll
    for (int slab = 0; slab < Leader::kSlabs; ++slab)
      attend(projected[slab], keys, tile.row / L::kTileRows, tile.column / Leader::kColumns, first_token + 64 * slab);
    if (lane == 0) barrier_arrive(shared + kFree + 8 * (kTakesTurnsAtKeys ? turn ^ 1 : turn));
  }

  SMELT_DEVICE void share(const Projected& projected, u32 keys, int first_token) const {
    const u32 own = keys + first_token * kRowBytes;
#pragma unroll
    for (int piece = 0; piece < P::kDepthSteps; ++piece) {
      store_matrices(piece_address<kRowBytes>(own, lane, piece), projected[P::kDepthSteps + piece]);
      // A row past the sequence's end has no weight, but may be infinite.
      u32 values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const bool is_token = P::keys(a) == L::kTileRows || first_token + SumFragment::row(lane, 2 * i) < P::keys(a);
        values[i] = is_token ? projected[2 * P::kDepthSteps + piece][i] : 0;
      }
      store_matrices(piece_address<kRowBytes>(own + kValues, lane, piece), values);
    }
  }

  SMELT_DEVICE void attend(Projected& projected, u32 keys, int batch, int head, int first_query) const {
    float scores[P::kKeys / 2];
    mma_begin();
#pragma unroll
    for (int k = 0; k < P::kDepthSteps; ++k)
      P::multiply_keys(k == 0, scores, projected[k], describe_tile<kRowBytes>(keys) + 2 * k);
    mma_commit();
    mma_await<0>();
    pin(scores);
#pragma unroll
    for (int k = 0; k < P::kDepthSteps; ++k) pin(projected[k]);
    // With multicast, the last tile may lie past the end. The TMA drops its results.
    OnlineSoftmax<P, Args> softmax(a, min(batch, Leader::rows(a) / L::kTileRows - 1), head, first_query + lane / 4);
    softmax.template weigh<false>(scores, 0, P::kIsAlwaysPlain);

    u32 weights[P::kKeys / 16][4];
    narrow_weights<typename P::Element>(scores, weights);
    float results[P::kValueColumns / 2] = {};
    pin(results), pin(weights);
    mma_begin();
#pragma unroll
    for (int k = 0; k < P::kKeys / 16; ++k)
      P::multiply_values(true, results, weights[k], describe_tile<kRowBytes>(keys + kValues + 16 * k * kRowBytes));
    mma_commit();
    if (elect_one()) await_store_reads<0>();
    __syncwarp();
    mma_await<0>();
    pin(results), pin(weights);
    softmax.normalise(results);
    store_attended<P>(a, results, shared + kResults + 16 * warp * kRowBytes, batch, head, first_query);
  }

  const Args& a;
  const u32 shared;
  const int warp, lane;
};

}  // namespace smelt
