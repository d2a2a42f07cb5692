#pragma once

#include "scalar.cuh"

namespace smelt {

/// The softmax of attention, one tile of keys at a time. A thread holds parts of two rows, 8 apart, as the tensor cores
/// leave them: element i of its scores, and of its results, is in row i / 2 % 2.
template <class P, class Args>
class OnlineSoftmax {
 public:
  static constexpr int kScores = P::kKeys / 2;

  SMELT_DEVICE OnlineSoftmax(const Args& args, int batch, int head, int query)
      : a(args), batch(batch), head(head), query(query) {}

  /// Turns products into the softmax's arguments.
  SMELT_DEVICE void score(float (&scores)[kScores], int tile) const {
    const int first_pair = tile * P::kKeys / 2 + threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < kScores; i += 2) {
      const auto pair = P::score(a, batch, head, min(query + i / 2 % 2 * 8, P::queries(a) - 1), first_pair + i / 4 * 4,
                                 scores[i], scores[i + 1]);
      scores[i] = pair.at[0], scores[i + 1] = pair.at[1];
    }
    if ((tile + 1) * P::kKeys > P::keys(a)) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        if (2 * (first_pair + i / 4 * 4) + i % 2 >= P::keys(a)) scores[i] = -float_infinity();
      }
    }
  }

  /// False if all this thread's weights would be 0, as they are where a mask hides the tile.
  SMELT_DEVICE bool matters(const float (&scores)[kScores]) const {
    constexpr float kUnderflow = -88;
    float highest[2] = {scores[0], scores[2]};
#pragma unroll
    for (int i = 0; i < kScores; ++i) highest[i / 2 % 2] = max_of(highest[i / 2 % 2], scores[i]);
    return !(highest[0] - peak[0] < kUnderflow && highest[1] - peak[1] < kUnderflow);
  }

  /// Turns scores into weights, and fades the results so far to the same scale.
  template <int kPanels, int kWidth>
  SMELT_DEVICE void weigh(float (&scores)[kScores], float (&results)[kPanels][kWidth]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float highest = peak[row];
#pragma unroll
      for (int i = 2 * row; i < kScores; i += 4) highest = fmaxf(highest, fmaxf(scores[i], scores[i + 1]));
      highest = fmaxf(highest, exchange_lanes(highest, 1));
      highest = fmaxf(highest, exchange_lanes(highest, 2));
      // Masks hold the lowest float, so the difference must be taken before any scaling.
      const float base = highest == -float_infinity() ? 0.0f : highest;
      const float fade = quick_exp(peak[row] - base);
      peak[row] = highest;
      total[row] *= fade;
#pragma unroll
      for (int i = 2 * row; i < kScores; i += 4) {
        scores[i] = quick_exp(scores[i] - base), scores[i + 1] = quick_exp(scores[i + 1] - base);
        total[row] += scores[i] + scores[i + 1];
      }
#pragma unroll
      for (int i = 0; i < kPanels * kWidth; ++i) {
        if (i / 2 % 2 == row) results[i / kWidth][i % kWidth] *= fade;
      }
    }
  }

  /// What to multiply each row's results by in the end.
  SMELT_DEVICE Array<float, 2> scales() {
    Array<float, 2> scale;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      total[row] += exchange_lanes(total[row], 1);
      total[row] += exchange_lanes(total[row], 2);
      const bool is_empty = total[row] == 0 && (P::kZeroMaskedRows || P::keys(a) == 0);
      scale.at[row] = is_empty ? 0.0f : quick_reciprocal(total[row]) * P::kResultScale;
    }
    return scale;
  }

 private:
  const Args& a;
  const int batch, head, query;
  float peak[2] = {-float_infinity(), -float_infinity()};
  float total[2] = {};
};

}  // namespace smelt
