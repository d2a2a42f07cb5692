#pragma once

#include "hopper_tiles.cuh"
#include "online_softmax.cuh"

namespace smelt {

/// Attention with an online softmax. One warpgroup takes 64 queries of one head through all its keys, and several
/// blocks share a multiprocessor, so that one's softmax overlaps another's products.
///
/// Head sizes are padded with zeros to whole panels of 64. `P` gives the sizes, and hooks that move tiles and turn a
/// pair of products into scores.
template <class P, class Args>
SMELT_DEVICE void hopper_attention(const Args& a) {
  using Element = typename P::Element;
  constexpr u32 kQueryPanel = 64 * 128;
  constexpr u32 kKeyPanel = P::kKeys * 128;
  constexpr u32 kStageBytes = (P::kKeyPanels + P::kValuePanels) * kKeyPanel;
  // The results leave through the queries' memory.
  constexpr u32 kFirstStage = (P::kKeyPanels > P::kValuePanels ? P::kKeyPanels : P::kValuePanels) * kQueryPanel;
  constexpr u32 kBarriers = kFirstStage + P::kStages * kStageBytes;
  static_assert(kBarriers + 16 * P::kStages <= P::kSharedBytes, "the launch gives too little shared memory");
  constexpr int kScores = P::kKeys / 2;

  const u32 shared = shared_base();
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const u32 query_tiles = (P::queries(a) + 63) / 64;
  const u32 block = block_in_order(a.backwards);
  const int first_query = block % query_tiles * 64;
  const int head = block / query_tiles % P::heads(a), batch = block / query_tiles / P::heads(a);
  const int key_tiles = (P::keys(a) + P::kKeys - 1) / P::kKeys;

  const auto keys_ready = [&](int tile) { return shared + kBarriers + tile % P::kStages * 16; };
  const auto stage_of = [&](int tile) { return shared + kFirstStage + tile % P::kStages * kStageBytes; };
  const auto request = [&](int tile) {
    const u32 ready = keys_ready(tile);
    barrier_expect(ready, P::kKeyPanels * (kKeyPanel + (tile == 0 ? kQueryPanel : 0)));
    for (int panel = 0; panel < P::kKeyPanels; ++panel) {
      if (tile == 0) P::load_queries(a, shared + panel * kQueryPanel, ready, batch, head, first_query, 64 * panel);
      P::load_keys(a, stage_of(tile) + panel * kKeyPanel, ready, batch, head, tile * P::kKeys, 64 * panel);
    }
    barrier_expect(ready + 8, P::kValuePanels * kKeyPanel);
    for (int panel = 0; panel < P::kValuePanels; ++panel) {
      P::load_values(a, stage_of(tile) + (P::kKeyPanels + panel) * kKeyPanel, ready + 8, batch, head, tile * P::kKeys,
                     64 * panel);
    }
  };

  if (threadIdx.x == 0) {
    P::prefetch_maps(a);
    for (int i = 0; i < 2 * P::kStages; ++i) barrier_init(shared + kBarriers + 8 * i, 1);
    publish_barriers();
  }
  __syncthreads();
  release_next_kernel();
  wait_for_earlier_kernels();
  if (warp == 0 && elect_one()) {
    for (int tile = 0; tile < min(key_tiles, P::kStages); ++tile) request(tile);
  }
  __syncwarp();

  float results[P::kValuePanels][32] = {};
  OnlineSoftmax<P, Args> softmax(a, batch, head, first_query + 16 * warp + lane / 4);
#pragma unroll 1
  for (int tile = 0; tile < key_tiles; ++tile) {
    const u32 parity = tile / P::kStages & 1;
    float scores[kScores] = {};
    barrier_wait(keys_ready(tile), parity);
    pin(scores);
    mma_begin();
#pragma unroll
    for (int k = 0; k < P::kDepthSteps; ++k) {
      P::multiply_keys(scores, describe_tile<128>(shared + k / 4 * kQueryPanel) + k % 4 * 2,
                       describe_tile<128>(stage_of(tile) + k / 4 * kKeyPanel) + k % 4 * 2);
    }
    mma_commit();
    mma_await<0>();
    pin(scores);

    softmax.score(scores, tile);
    if (!P::kSkipsHiddenTiles || __syncthreads_or(softmax.matters(scores))) {
      softmax.weigh(scores, results);
      u32 weights[P::kKeys / 16][4];
#pragma unroll
      for (int i = 0; i < kScores; i += 2) weights[i / 8][i % 8 / 2] = pack_pair(Element{}, scores[i], scores[i + 1]);
      barrier_wait(keys_ready(tile) + 8, parity);
      pin(results), pin(weights);
      mma_begin();
#pragma unroll
      for (int k = 0; k < P::kKeys / 16; ++k) {
#pragma unroll
        for (int panel = 0; panel < P::kValuePanels; ++panel) {
          const u32 values = stage_of(tile) + (P::kKeyPanels + panel) * kKeyPanel + k * 16 * 128;
          P::multiply_values(results[panel], weights[k], describe_tile<128>(values));
        }
      }
      mma_commit();
      mma_await<0>();
      pin(results), pin(weights);
    } else {
      barrier_wait(keys_ready(tile) + 8, parity);
    }
    __syncthreads();
    if (tile + P::kStages < key_tiles && warp == 0 && elect_one()) request(tile + P::kStages);
    __syncwarp();
  }

  const Array<float, 2> scale = softmax.scales();
#pragma unroll
  for (int panel = 0; panel < P::kValuePanels; ++panel) {
    const u32 rows = shared + panel * kQueryPanel + warp * 16 * 128;
    if constexpr (sizeof(typename P::Result) == 1) {
#pragma unroll
      for (int i = 0; i < 32; i += 2) {
        const float factor = scale.at[i / 2 % 2];
        const u32 bytes =
            pack_quad(typename P::Result{}, results[panel][i] * factor, results[panel][i + 1] * factor, 0, 0);
        const u32 offset = SumFragment::row(lane, i) * 64 + SumFragment::column(lane, i);
        write_half_word(rows + swizzled<64>(offset), u16(bytes));
      }
    } else {
#pragma unroll
      for (int piece = 0; piece < 4; ++piece) {
        u32 pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* sum = &results[panel][8 * piece + 2 * i];
          pairs[i] = pack_pair(Element{}, sum[0] * scale.at[i % 2], sum[1] * scale.at[i % 2]);
        }
        store_matrices(piece_address<128>(rows, lane, piece), pairs);
      }
    }
    publish_shared();
    __syncwarp();
    if (elect_one()) P::store_results(a, rows, batch, head, first_query + 16 * warp, 64 * panel);
  }
  if (elect_one()) await_store_reads<0>();
}

}  // namespace smelt
