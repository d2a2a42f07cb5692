#pragma once

#include "hopper_ptx.cuh"
#include "scalar.cuh"

namespace smelt {

/// Attention for one query of `kHeads` heads that share their keys and values. A team of `kLanes` lanes takes one key
/// at a time, 16 bytes for each lane, and keeps a softmax of its own. Those are merged within each warp, then within
/// the block, and then across the `kSplit` blocks of a cluster.
template <class P, class Args>
class SplitAttention {
  using Stored = typename P::Stored;  // of the keys and values
  static constexpr int kWidth = 16 / sizeof(Stored);
  static constexpr int kAtOnce = 2;  // keys that a team has under way, beside those that it works on
  static constexpr int kTeams = 256 / P::kLanes;
  static constexpr int kStride = P::kSplit * kTeams * kAtOnce;
  // A part is one head's results, with their peak and total. A quad is four of those results.
  static constexpr int kPartFloats = P::kValueSize + 4;
  static constexpr int kQuads = P::kHeads * P::kValueSize / 4;
  static constexpr int kParts = 16, kInbox = kParts + 8 * P::kHeads * kPartFloats * 4;

  struct Rows {
    Word<16> keys[kAtOnce], values[kAtOnce];
    bool is_seen[kAtOnce];
  };
  struct Quad {
    float results[4], peak, total;
  };

 public:
  SMELT_DEVICE explicit SplitAttention(const Args& args) : a(args) {}

  SMELT_DEVICE void run() {
    if constexpr (P::kSplit > 1) {
      if (threadIdx.x == 0) barrier_init(shared_base(), 1), publish_barriers();
      __syncthreads();
      cluster_arrive();
    }
    int first = rank * kTeams * kAtOnce;
    prefetch_rows(first);
    release_next_kernel();
    wait_for_earlier_kernels();

    // Asking the mask first would delay these.
    Rows next = fetch<false>(first);
#pragma unroll
    for (int head = 0; head < P::kHeads; ++head) {
      queries[head] =
          load<kWidth>(P::query_row(a, batch, head_run * P::kHeads + head, query) + place, place < P::kKeySize);
      peaks[head] = -float_infinity();
    }
#pragma unroll 1
    for (; first < P::keys(a); first += kStride) {
      const Rows rows = next;
      if (first + kStride < P::keys(a)) next = fetch<P::kSkipsHiddenKeys>(first + kStride);
      if (__any_sync(0xFFFFFFFFu, rows.is_seen[0] || rows.is_seen[1])) weigh(rows, first);
    }
    merge_teams();
    __syncthreads();
    if constexpr (P::kSplit > 1) cluster_wait();
    if (threadIdx.x < kQuads) finish(merge_warps());
  }

 private:
  static SMELT_DEVICE float base_of(float peak) { return peak == -float_infinity() ? 0.0f : peak; }
  SMELT_DEVICE int key_of(int first, int nth) const { return first + nth * kTeams + threadIdx.x / P::kLanes; }

  // Later they would queue behind the next product's weights. The L2 cache is coherent, so a row may still change.
  SMELT_DEVICE void prefetch_rows(int first) const {
    const int head = head_run * P::kHeads / P::kGroup;
#pragma unroll
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      const int key = key_of(first + i / kAtOnce * kStride, i % kAtOnce);
      if (key < P::keys(a) && place < P::kKeySize) prefetch_to_cache(P::key_row(a, batch, head, key) + place);
      if (key < P::keys(a) && place < P::kValueSize) prefetch_to_cache(P::value_row(a, batch, head, key) + place);
    }
  }

  template <bool kAsksMask>

  SMELT_DEVICE Rows fetch(int first) const {
    const int head = head_run * P::kHeads / P::kGroup;
    Rows rows{};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int key = key_of(first, i);
      rows.is_seen[i] = key < P::keys(a);
      if constexpr (kAsksMask) {
        float masks[P::kHeads] = {};
        P::score(a, batch, head_run, query, min(key, P::keys(a) - 1), masks);
        bool is_hidden = true;
#pragma unroll
        for (const float mask : masks) is_hidden &= mask == -float_infinity();
        rows.is_seen[i] &= !is_hidden;
      }
      if (rows.is_seen[i] && place < P::kKeySize)
        rows.keys[i] = *reinterpret_cast<const Word<16>*>(P::key_row(a, batch, head, key) + place);
      if (rows.is_seen[i] && place < P::kValueSize)
        rows.values[i] = *reinterpret_cast<const Word<16>*>(P::value_row(a, batch, head, key) + place);
    }
    return rows;
  }

  SMELT_DEVICE void weigh(const Rows& rows, int first) {
    float scores[kAtOnce][P::kHeads] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const auto key = unpack<Stored>(rows.keys[i]);
#pragma unroll
      for (int head = 0; head < P::kHeads; ++head) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) scores[i][head] += queries[head].at[j] * key.at[j];
#pragma unroll
        for (int mask = 1; mask < P::kLanes; mask *= 2) scores[i][head] += exchange_lanes(scores[i][head], mask);
      }
      P::score(a, batch, head_run, query, min(key_of(first, i), P::keys(a) - 1), scores[i]);
    }
    const Array<float, kWidth> values[] = {unpack<Stored>(rows.values[0]), unpack<Stored>(rows.values[1])};
#pragma unroll
    for (int head = 0; head < P::kHeads; ++head) {
      const float x = rows.is_seen[0] ? scores[0][head] : -float_infinity(),
                  y = rows.is_seen[1] ? scores[1][head] : -float_infinity();
      const float peak = fmaxf(peaks[head], fmaxf(x, y)), base = base_of(peak);
      const float fade = quick_exp(peaks[head] - base), weight_x = quick_exp(x - base), weight_y = quick_exp(y - base);
      peaks[head] = peak;
      totals[head] = totals[head] * fade + weight_x + weight_y;
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        results[head][j] = results[head][j] * fade + weight_x * values[0].at[j] + weight_y * values[1].at[j];
    }
  }

  SMELT_DEVICE float* part_of(int warp, int head) const {
    return reinterpret_cast<float*>(shared_memory() + kParts) + (warp * P::kHeads + head) * kPartFloats;
  }

  SMELT_DEVICE void merge_teams() {
    const auto summed = [](float x) {
#pragma unroll
      for (int mask = P::kLanes; mask < 32; mask *= 2) x += exchange_lanes(x, mask);
      return x;
    };
#pragma unroll
    for (int head = 0; head < P::kHeads; ++head) {
      float peak = peaks[head];
#pragma unroll
      for (int mask = P::kLanes; mask < 32; mask *= 2) peak = fmaxf(peak, exchange_lanes(peak, mask));
      const float fade = quick_exp(peaks[head] - base_of(peak)), total = summed(totals[head] * fade);
      float* const part = part_of(threadIdx.x / 32, head);
#pragma unroll
      for (int j = 0; j < kWidth; j += 4) {
        float* const x = results[head] + j;
#pragma unroll
        for (int i = 0; i < 4; ++i) x[i] = summed(x[i] * fade);
        if (threadIdx.x % 32 < P::kLanes && place < P::kValueSize) store(part + place + j, x[0], x[1], x[2], x[3]);
      }
      if (threadIdx.x % 32 == 0) store(part + P::kValueSize, peak, total);
    }
  }

  template <int kCount>
  static SMELT_DEVICE Quad merged(const Quad (&quads)[kCount]) {
    Quad whole{{}, -float_infinity(), 0};
#pragma unroll
    for (int part = 0; part < kCount; ++part) whole.peak = fmaxf(whole.peak, quads[part].peak);
#pragma unroll
    for (int part = 0; part < kCount; ++part) {
      const Quad& quad = quads[part];
      const float fade = quick_exp(quad.peak - base_of(whole.peak));
      whole.total += quad.total * fade;
#pragma unroll
      for (int i = 0; i < 4; ++i) whole.results[i] += quad.results[i] * fade;
    }
    return whole;
  }

  static SMELT_DEVICE Quad read_quad(const float* results, const float* softmax) {
    const auto x = load<4>(results);
    const auto y = load<2>(softmax);
    return {{x.at[0], x.at[1], x.at[2], x.at[3]}, y.at[0], y.at[1]};
  }

  SMELT_DEVICE Quad merge_warps() const {
    Quad quads[8];
#pragma unroll
    for (int warp = 0; warp < 8; ++warp) {
      const float* part = part_of(warp, 4 * threadIdx.x / P::kValueSize);
      quads[warp] = read_quad(part + 4 * threadIdx.x % P::kValueSize, part + P::kValueSize);
    }
    return merged(quads);
  }

  SMELT_DEVICE void finish(Quad quad) const {
    if constexpr (P::kSplit > 1) {
      const auto slot_of = [](int block) { return kInbox + 16 * (2 * (block - 1) * kQuads + threadIdx.x); };
      if (rank > 0) {
        const auto bits = [](float x) { return bit_cast<u32>(x); };
        const u32 to = in_block(shared_base() + slot_of(rank), 0), arrived = in_block(shared_base(), 0);
        send_words(to, arrived, bits(quad.results[0]), bits(quad.results[1]), bits(quad.results[2]),
                   bits(quad.results[3]));
        return send_words(to + 16 * kQuads, arrived, bits(quad.peak), bits(quad.total), 0, 0);
      }
      if (threadIdx.x == 0) barrier_expect(shared_base(), (P::kSplit - 1) * kQuads * 32);
      barrier_wait(shared_base(), 0);
      Quad quads[P::kSplit];
      quads[0] = quad;
#pragma unroll
      for (int block = 1; block < P::kSplit; ++block) {
        const auto* slot = reinterpret_cast<const float*>(shared_memory() + slot_of(block));
        quads[block] = read_quad(slot, slot + 4 * kQuads);
      }
      quad = merged(quads);
    }
    const bool is_empty = quad.total == 0 && (P::kZeroMaskedRows || P::keys(a) == 0);
    const float scale = is_empty ? 0.0f : quick_reciprocal(quad.total);
    const auto result = [&](int i) { return P::kZeroNanRows && isnan(quad.total) ? 0.0f : quad.results[i] * scale; };
    const float quotients[] = {result(0), result(1), result(2), result(3)};
    P::check(a, quotients);
    store(P::result_row(a, batch, head_run * P::kHeads + 4 * threadIdx.x / P::kValueSize, query) +
              4 * threadIdx.x % P::kValueSize,
          quotients[0], quotients[1], quotients[2], quotients[3]);
  }

  const Args& a;
  const int rank = blockIdx.x % P::kSplit, head_run = blockIdx.x / P::kSplit % P::kRuns;
  const int query = blockIdx.x / (P::kSplit * P::kRuns) % P::queries(a),
            batch = blockIdx.x / (P::kSplit * P::kRuns) / P::queries(a);
  const int place = threadIdx.x % P::kLanes * kWidth;
  Array<float, kWidth> queries[P::kHeads];
  float peaks[P::kHeads], totals[P::kHeads] = {}, results[P::kHeads][kWidth] = {};
};

}  // namespace smelt
