#pragma once

#include "hopper_tiles.cuh"
#include "online_softmax.cuh"

namespace smelt {

/// Into the order in which the tensor cores take a left factor.
template <class Element, int kPieces>
SMELT_DEVICE void narrow_weights(const float (&wide)[8 * kPieces], u32 (&narrow)[kPieces][4]) {
#pragma unroll
  for (int i = 0; i < 8 * kPieces; i += 2) narrow[i / 8][i % 8 / 2] = pack_pair(Element{}, wide[i], wide[i + 1]);
}

/// A warp's 16 rows from `query` on leave through `slot`, and for each further panel 64 rows on from there.
template <class P, class Args, int kCount>
SMELT_DEVICE void store_attended(const Args& a, const float (&results)[kCount], u32 slot, int batch, int head,
                                 int query) {
  const int lane = threadIdx.x % 32;
  const auto result = [&](int i) { return i < kCount ? results[i < kCount ? i : 0] : 0.0f; };
#pragma unroll
  for (int panel = 0; panel < P::kValuePanels; ++panel) {
    const u32 rows = slot + panel * 64 * 128;
#pragma unroll
    for (int first = 32 * panel; first < min(32 * panel + 32, kCount); first += 8) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        const float x = result(first + i), y = result(first + i + 1);
        if constexpr (sizeof(typename P::Result) == 1) {
          const u32 offset = SumFragment::row(lane, i) * 64 + SumFragment::column(lane, first % 32 + i);
          write_half_word(rows + swizzled<64>(offset), u16(pack_quad(typename P::Result{}, x, y, 0, 0)));
        } else {
          pairs[i / 2] = pack_pair(typename P::Element{}, x, y);
        }
      }
      if constexpr (sizeof(typename P::Result) > 1)
        store_matrices(piece_address<128>(rows, lane, first % 32 / 8), pairs);
    }
    publish_shared();
    __syncwarp();
    if (elect_one()) P::store_results(a, rows, batch, head, query, 64 * panel);
  }
}

/// Flash attention on Hopper. Each of a block's warpgroups takes 64 queries of one head through the keys, which they
/// share. As in FlashAttention-3, one tile's softmax is worked out while the tensor cores multiply the values of the
/// tile before it.
///
/// Head sizes are padded with zeros to whole panels of 64. `P` gives the sizes, and hooks that move tiles, multiply
/// them and turn products into scores.
template <class P, class Args>
class HopperAttention {
  using Element = typename P::Element;
  static constexpr int kGroups = P::kQueries / 64;
  static constexpr int kScores = P::kKeys / 2;
  static constexpr u32 kQueryPanel = 64 * 128;
  static constexpr u32 kKeyPanel = P::kKeys * 128;
  static constexpr u32 kStageBytes = (P::kKeyPanels + P::kValuePanels) * kKeyPanel;
  // The results leave through the queries' memory.
  static constexpr u32 kGroupBytes = (P::kKeyPanels > P::kValuePanels ? P::kKeyPanels : P::kValuePanels) * kQueryPanel;
  static constexpr u32 kFirstStage = kGroups * kGroupBytes;
  // Each stage has a barrier of each kind. The queries' own comes last.
  enum Barrier { kKeysReady, kValuesReady, kKeysFree, kValuesFree, kBarrierKinds };
  static constexpr u32 kBarriers = kFirstStage + P::kStages * kStageBytes;
  static constexpr u32 kQueriesReady = kBarriers + 8 * kBarrierKinds * P::kStages;
  static_assert(kQueriesReady + 8 <= P::kSharedBytes, "the launch gives too little shared memory");

 public:
  SMELT_DEVICE explicit HopperAttention(const Args& args) : a(args) {}

  SMELT_DEVICE void run() {
    if (threadIdx.x == 0) P::prefetch_maps(a);
    if (threadIdx.x <= kBarrierKinds * P::kStages) {
      barrier_init(shared + kBarriers + 8 * threadIdx.x, threadIdx.x % kBarrierKinds >= kKeysFree ? 4 * kGroups : 1);
      publish_barriers();
    }
    __syncthreads();
    take_turn();
    if (warp == 0 && elect_one()) request_queries();
    __syncwarp();
    const VisibleTiles<P, kGroups> visible(a, own.batch, own.head, own.first_query);
    first_tile = visible.first, steps = visible.end - visible.first;
    if (warp == 0 && elect_one()) {
      for (int step = 0; step < min(steps, P::kStages); ++step) request<kKeysReady>(step), request<kValuesReady>(step);
    }
    __syncwarp();

    OnlineSoftmax<P, Args> softmax(a, own.batch, own.head, own.first_query + 16 * warp + lane / 4);
    float results[P::kValueColumns / 2] = {};
    barrier_wait(shared + kQueriesReady, 0);
    if (steps > 0) attend(softmax, results);
    softmax.normalise(results);
    store_attended<P>(a, results, queries + warp % 4 * 16 * 128, own.batch, own.head, own.first_query + 16 * warp);
    if (elect_one()) await_store_reads<0>();
  }

 private:
  template <int kCount>
  SMELT_DEVICE void attend(OnlineSoftmax<P, Args>& softmax, float (&results)[kCount]) const {
    float scores[kScores];
    u32 weights[P::kKeys / 16][4];
    const bool starts_plain = softmax.is_plain(first_tile);
    multiply_keys(scores, 0);
    mma_await<0>();
    pin(scores);
    hand_back<kKeysFree>(0);
    softmax.template weigh<false>(scores, first_tile, starts_plain);
    narrow_weights<Element>(scores, weights);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const bool is_plain = softmax.is_plain(first_tile + step);
      multiply_keys(scores, step);
      multiply_values(results, weights, step - 1);
      // Others have had a step's time to finish with the stages that these loads take.
      if (warp == 0) refill<kKeysReady>(step - 1);
      if (warp == 4 * kGroups - 1 && step > 1) refill<kValuesReady>(step - 2);
      mma_await<1>();
      pin(scores);
      hand_back<kKeysFree>(step);
      softmax.template weigh<false>(scores, first_tile + step, is_plain);
      pin(scores);  // or the compiler would put off the exponentials until after the wait
      mma_await<0>();
      pin(results), pin(weights);
      hand_back<kValuesFree>(step - 1);
      softmax.rescale(results);
      narrow_weights<Element>(scores, weights);
    }
    multiply_values(results, weights, steps - 1);
    mma_await<0>();
    pin(results), pin(weights);
  }

  SMELT_DEVICE u32 barrier(int kind, int step) const {
    return shared + kBarriers + 8 * (u32(step) % P::kStages * kBarrierKinds + kind);
  }
  SMELT_DEVICE void await(int kind, int step) const { barrier_wait(barrier(kind, step), u32(step) / P::kStages & 1); }
  SMELT_DEVICE u32 panel_at(int step, int panel) const {
    return shared + kFirstStage + u32(step) % P::kStages * kStageBytes + panel * kKeyPanel;
  }

  SMELT_DEVICE void request_queries() const {
    barrier_expect(shared + kQueriesReady, kGroups * P::kKeyPanels * kQueryPanel);
    for (int i = 0; i < kGroups * P::kKeyPanels; ++i) {
      const int group = i / P::kKeyPanels, panel = i % P::kKeyPanels;
      P::load_queries(a, shared + group * kGroupBytes + panel * kQueryPanel, shared + kQueriesReady, own.batch,
                      own.head, own.first_query + 64 * group, 64 * panel);
    }
  }

  template <Barrier kReady>
  SMELT_DEVICE void request(int step) const {
    constexpr int kPanels = kReady == kKeysReady ? P::kKeyPanels : P::kValuePanels;
    const u32 ready = barrier(kReady, step);
    const int key = (first_tile + step) * P::kKeys;
    barrier_expect(ready, kPanels * kKeyPanel);
    for (int panel = 0; panel < kPanels; ++panel) {
      if constexpr (kReady == kKeysReady) {
        P::load_keys(a, panel_at(step, panel), ready, own.batch, own.head, key, 64 * panel);
      } else {
        P::load_values(a, panel_at(step, P::kKeyPanels + panel), ready, own.batch, own.head, key, 64 * panel);
      }
    }
  }

  template <Barrier kFree>
  SMELT_DEVICE void hand_back(int step) const {
    if (lane == 0 && step + P::kStages < steps) barrier_arrive(barrier(kFree, step));
  }

  template <Barrier kReady>
  SMELT_DEVICE void refill(int used_step) const {
    if (used_step + P::kStages >= steps) return;
    await(kReady + kKeysFree, used_step);
    if (elect_one()) request<kReady>(used_step + P::kStages);
    __syncwarp();
  }

  SMELT_DEVICE void multiply_keys(float (&scores)[kScores], int step) const {
    await(kKeysReady, step);
    mma_begin();
#pragma unroll
    for (int k = 0; k < P::kDepthSteps; ++k) {
      P::multiply_keys(k == 0, scores, describe_tile<128>(queries + k / 4 * kQueryPanel) + k % 4 * 2,
                       describe_tile<128>(panel_at(step, k / 4)) + k % 4 * 2);
    }
    mma_commit();
  }

  template <int kCount>
  SMELT_DEVICE void multiply_values(float (&results)[kCount], u32 (&weights)[P::kKeys / 16][4], int step) const {
    await(kValuesReady, step);
    pin(results), pin(weights);
    mma_begin();
#pragma unroll
    for (int k = 0; k < P::kKeys / 16; ++k) {
#pragma unroll
      for (int panel = 0; panel < P::kValuePanels; ++panel) {
        P::multiply_values(panel + 1 == P::kValuePanels, results + 32 * panel, weights[k],
                           describe_tile<128>(panel_at(step, P::kKeyPanels + panel) + k * 16 * 128));
      }
    }
    mma_commit();
  }

  const Args& a;
  const u32 shared = shared_base();
  const int warp = warp_index(), lane = threadIdx.x % 32;
  const u32 queries = shared + warp / 4 * kGroupBytes;
  const QueryTile<P> own{a};
  int first_tile = 0, steps = 0;
};

}  // namespace smelt
