#pragma once

#include "ampere_tiles.cuh"

namespace smelt {

/// What a mask does to a tile of 64 queries by `kKeys` keys. The host's `TileKind` has the same numbers.
enum TileKind : u8 { kHidden, kPlain, kMixed };

/// The tiles of keys that some of `kQueryTiles` tiles of queries see, or that hold an infinity or a NaN, with those
/// between them.
template <class P, int kQueryTiles>
struct VisibleTiles {
  template <class Args>
  SMELT_DEVICE VisibleTiles(const Args& a, int batch, int head, int first_query)
      : end((P::keys(a) + P::kKeys - 1) / P::kKeys) {
    if constexpr (P::kHasTileKinds) {
      const int count = end, last_query = P::queries(a) - 1;
      first = count, end = 0;
      for (int tile = threadIdx.x % 32; tile < count; tile += 32) {
        bool is_seen = false;
        if constexpr (P::kHasUnusualTiles) is_seen = P::is_unusual(a, batch, head, tile) != 0;
#pragma unroll
        for (int i = 0; i < kQueryTiles; ++i)
          is_seen |= P::tile_kind(a, batch, min(first_query + 64 * i, last_query) / 64, tile) != kHidden;
        if (is_seen) first = min(first, tile), end = tile + 1;
      }
#pragma unroll
      for (int mask = 1; mask < 32; mask *= 2)
        first = min(first, exchange_lanes(first, mask)), end = max(end, exchange_lanes(end, mask));
      // The compiler then knows that the loops which they bound do not diverge.
      first = __shfl_sync(0xFFFFFFFFu, min(first, end), 0), end = __shfl_sync(0xFFFFFFFFu, end, 0);
    }
  }

  int first = 0, end;
};

/// The softmax of attention, one tile of keys at a time. A thread holds parts of two rows, 8 apart, as `SumFragment`
/// says.
template <class P, class Args>
class OnlineSoftmax {
 public:
  static constexpr int kScores = P::kKeys / 2;

  SMELT_DEVICE OnlineSoftmax(const Args& args, int batch, int head, int query)
      : a(args), batch(batch), head(head), query(query) {}

  /// Whether the tile's scores are its products times `kScale`. Ask early, as it may be a load.
  SMELT_DEVICE bool is_plain(int tile) const {
    if constexpr (P::kHasTileKinds) return P::tile_kind(a, batch, min(query, P::queries(a) - 1) / 64, tile) == kPlain;
    return P::kIsAlwaysPlain;
  }

  /// Turns products into weights. Returns whether the results so far must be rescaled for them. A weight may as well
  /// be somewhat over 1, so if it `kIsLazy`, most tiles keep their rows' peaks. Hopper loses more by the branch.
  template <bool kIsLazy>
  SMELT_DEVICE bool weigh(float (&scores)[kScores], int tile, bool is_plain) {
    const float unit = is_plain ? P::kScale : 1.0f;
    if (!is_plain) {
      P::template score<0>(a, batch, head, min(query, P::queries(a) - 1), tile, threadIdx.x % 4, scores);
      P::template score<1>(a, batch, head, min(query + 8, P::queries(a) - 1), tile, threadIdx.x % 4, scores);
    }
    if ((tile + 1) * P::kKeys > P::keys(a)) {
      const int remaining = P::keys(a) - tile * P::kKeys - SumFragment::column(threadIdx.x % 32, 0);
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        if (SumFragment::column(0, i) >= remaining) scores[i] = -float_infinity();
      }
    }
    const float highest[] = {__fmul_rn(highest_in<0>(scores), unit), __fmul_rn(highest_in<1>(scores), unit)};
    if constexpr (P::kSkipsFaintTiles) {
      constexpr float kUnderflow = -88;
      if (!__any_sync(0xFFFFFFFFu, !(highest[0] - peak[0] < kUnderflow && highest[1] - peak[1] < kUnderflow))) {
        fade[0] = fade[1] = 1;
#pragma unroll
        for (float& score : scores) score = 0;
        return false;
      }
    }
    constexpr float kHeadroom = 5;
    const bool rises =
        !kIsLazy || __any_sync(0xFFFFFFFFu, !(highest[0] - kHeadroom <= peak[0] && highest[1] - kHeadroom <= peak[1]));
    if (rises) raise_peaks(highest);
    float base[] = {base_of(peak[0]), base_of(peak[1])};
    float factor = unit * kLog2e;
    if (!kMayBePlain || has_large_peak) {
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        scores[i] = (kMayBePlain ? __fmul_rn(scores[i], unit) : scores[i]) - base[i / 2 % 2];
      factor = kLog2e, base[0] = base[1] = 0;
    }
    float sums[4] = {total[0], 0, total[1], 0};
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      sums[i % 4] += scores[i] = quick_exp2(fmaf(scores[i], factor, base[i / 2 % 2] * -kLog2e));
    total[0] = sums[0] + sums[1], total[1] = sums[2] + sums[3];
    return rises;
  }

  /// Brings the results so far to the scale of the latest weights.
  template <int kCount>
  SMELT_DEVICE void rescale(float (&results)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) results[i] *= fade[i / 2 % 2];
  }

  template <int kCount>
  SMELT_DEVICE void normalise(float (&results)[kCount]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      total[row] += exchange_lanes(total[row], 1);
      total[row] += exchange_lanes(total[row], 2);
      const bool is_empty = total[row] == 0 && (P::kZeroMaskedRows || P::keys(a) == 0);
      fade[row] = is_empty ? 0.0f : quick_reciprocal(total[row]) * P::kResultScale;
    }
    rescale(results);
    if (P::kZeroNanRows && isnan(total[0] + total[1])) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) results[i] = isnan(total[i / 2 % 2]) ? 0.0f : results[i];
    }
  }

 private:
  static constexpr bool kMayBePlain = P::kIsAlwaysPlain || P::kHasTileKinds;

  // Where a tile may be skipped, a NaN must win, or it would be lost.
  static SMELT_DEVICE float higher(float x, float y) { return P::kSkipsFaintTiles ? max_of(x, y) : fmaxf(x, y); }
  static SMELT_DEVICE float base_of(float peak) { return peak == -float_infinity() ? 0.0f : peak; }

  template <int kRow>
  static SMELT_DEVICE float highest_in(const float (&scores)[kScores]) {
    float even = scores[2 * kRow], odd = scores[2 * kRow + 1];
#pragma unroll
    for (int i = 2 * kRow + 4; i < kScores; i += 4) even = higher(even, scores[i]), odd = higher(odd, scores[i + 1]);
    return higher(even, odd);
  }

  SMELT_DEVICE void raise_peaks(const float (&highest)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float new_peak = fmaxf(peak[row], highest[row]);
      new_peak = fmaxf(new_peak, exchange_lanes(new_peak, 1));
      new_peak = fmaxf(new_peak, exchange_lanes(new_peak, 2));
      fade[row] = quick_exp(peak[row] - base_of(new_peak));
      total[row] *= fade[row];
      peak[row] = new_peak;
    }
    // One multiply-add can scale a score and take the base from it, unless the base is so large, as a mask's fill value
    // is, that its own rounding would show.
    constexpr float kLargestScaledBase = 256;
    if constexpr (kMayBePlain) {
      has_large_peak =
          __any_sync(0xFFFFFFFFu, fmaxf(fabsf(base_of(peak[0])), fabsf(base_of(peak[1]))) > kLargestScaledBase);
    }
  }

  const Args& a;
  const int batch, head, query;
  float peak[2] = {-float_infinity(), -float_infinity()};
  bool has_large_peak = false;
  float total[2] = {};
  float fade[2];
};

/// Which queries a block takes. Under a causal mask the last ones have the most work, so they start first.
template <class P>
struct QueryTile {
  template <class Args>
  SMELT_DEVICE explicit QueryTile(const Args& a) {
    const u32 tiles = (P::queries(a) + P::kQueries - 1) / P::kQueries, all_heads = gridDim.x / tiles;
    const u32 block = P::kHasTileKinds ? gridDim.x - 1 - blockIdx.x : block_in_order(a.backwards);
    const u32 line = P::kHasTileKinds ? block % all_heads : block / tiles;
    first_query = (P::kHasTileKinds ? block / all_heads : block % tiles) * P::kQueries;
    head = line % P::heads(a), batch = line / P::heads(a);
  }

  int batch, head, first_query;
};

}  // namespace smelt
