#pragma once

#include "ampere_tiles.cuh"

// A norm over a convolution's images does not read them for its statistics. For each 16 rows, the warp that holds them
// notes each column's sum and sum of squares, in the table that the host's strip_moments.hpp describes.
namespace smelt {

/// Each lane keeps one half of the values, and adds its partner's to those.
template <int kCount>
SMELT_DEVICE Array<float, kCount / 2> halve_with_partner(const Array<float, kCount>& values, int bit) {
  const bool keeps_upper = (threadIdx.x & bit) != 0;
  Array<float, kCount / 2> kept;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float lower = values.at[i], upper = values.at[i + kCount / 2];
    kept.at[i] = (keeps_upper ? upper : lower) + exchange_lanes(keeps_upper ? lower : upper, bit);
  }
  return kept;
}

/// A lane has `kColumns` results in each of two rows: `result_at(i, j)` is that of `rows[i]` and `column_of(j)`. The
/// lanes that share its columns differ in the bits `kLow`, `kMiddle` and 16.
template <class P, int kColumns, int kLow, int kMiddle, class Args, class ResultAt, class ColumnOf>
SMELT_DEVICE void give_strip_moments(const Args& a, const int (&rows)[2], ResultAt result_at, ColumnOf column_of) {
  constexpr u32 kPixels = P::kImagePixels;
  constexpr int kJoined = P::kJoinedChannels;
  const u32 strip = u32(rows[0]) / 16, end = min(16 * strip + 16, u32(P::rows(a)));
  const int own_place = (threadIdx.x & 16) / 8 + (threadIdx.x & kMiddle) / kMiddle,
            own_moment = (threadIdx.x & kLow) / kLow;
#pragma unroll 1
  for (u32 image = 16 * strip / kPixels; image * kPixels < end; ++image) {
    const u32 part = strip - image * kPixels / 16;
    const bool clears_next =
        kPixels % 16 != 0 && part + 2 == P::kImageParts && (image + 1) * kPixels <= 16 * strip + 16;
    float* const table =
        P::strip_moments(a) + (i64(image) * (P::columns(a) / kJoined) * P::kImageParts + part) * 2 + own_moment;
    const auto is_in_image = [&](int i) { return kPixels % 16 == 0 || u32(rows[i]) - image * kPixels < kPixels; };
#pragma unroll
    for (int first = 0; first < kColumns; first += 4 * kJoined) {
      Array<float, 8> moments{};
#pragma unroll
      for (int j = 0; j < 8 * kJoined; ++j) {
        const float x = first + j / 2 < kColumns && is_in_image(j % 2) ? result_at(j % 2, first + j / 2) : 0.0f;
        moments.at[j / (2 * kJoined) * 2] += x, moments.at[j / (2 * kJoined) * 2 + 1] += x * x;
      }
      const float own = halve_with_partner(halve_with_partner(halve_with_partner(moments, 16), kMiddle), kLow).at[0];
      const int nth = first + own_place * kJoined, column = column_of(nth);
      if (nth >= kColumns || column >= P::columns(a)) continue;
      float* const to = table + column / kJoined * (2 * P::kImageParts);
      to[0] = own;
      if (clears_next) to[2] = 0;
    }
  }
}

}  // namespace smelt
