#pragma once

#include "ampere_tiles.cuh"

// A norm between two products has no kernel. The first notes the moments of each tile's part of a row, and the second
// adds the parts up, in an order that is the same in each run.
namespace smelt {

struct Moments {
  float sum = 0, squares = 0;

  template <int kCount>
  SMELT_DEVICE void add(const Array<float, kCount>& values, bool wanted) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (wanted) sum += values.at[i], squares += values.at[i] * values.at[i];
    }
  }
  SMELT_DEVICE void add(const Moments& other) { sum += other.sum, squares += other.squares; }
  SMELT_DEVICE void add_pair(const Array<float, 4>& two) { add({two.at[0] + two.at[2], two.at[1] + two.at[3]}); }

  /// Over the four lanes that share a row, whose numbers differ in these two bits.
  template <int kLowBit = 1, int kHighBit = 2>
  SMELT_DEVICE void join_lanes() {
    add({exchange_lanes(sum, kLowBit), exchange_lanes(squares, kLowBit)});
    add({exchange_lanes(sum, kHighBit), exchange_lanes(squares, kHighBit)});
  }
};

/// What a thread keeps for each of its rows.
///
/// A norm's result is (sum - mean * weight_sum) * factor + bias. The sums start from all of that but the factor, since
/// loads in the epilogue would cost more than the norm's own kernel.
struct RowMoments {
  float mean = 0, factor = 0, inverse = 0;
  Moments made;
  Array<float, 8> latest;  ///< The run that was finished last, as it is stored, for strip_moments.cuh.

  template <class P>
  SMELT_DEVICE void take(const Moments& given) {
    mean = given.sum * (1.0f / P::kNormLength), factor = P::norm_factor(given), inverse = quick_reciprocal(factor);
  }
  template <int kCount>
  SMELT_DEVICE void keep(const Array<float, kCount>& run) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) latest.at[i] = run.at[i];
  }
  SMELT_DEVICE float start(float bias, float weight_sum) const { return bias * inverse - mean * weight_sum; }
};

template <class P, class Args>
SMELT_DEVICE const float* given_parts(const Args& a, int row) {
  return P::given_moments(a) + P::source_row(a, min(row, P::rows(a) - 1)) * (2 * P::kGivenParts);
}

/// One of four lanes' shares of a row's parts.
template <class P, class Args>
SMELT_DEVICE Moments read_moments(const Args& a, int row, int share) {
  const float* const parts = given_parts<P>(a, row);
  Moments total;
#pragma unroll
  for (int first = 0; first < 2 * P::kGivenParts; first += 16) total.add_pair(load<4>(parts + first + 4 * share));
  return total;
}

/// There may be more parts than `tiles`. Each tile clears some of those, and `sharers` threads share that out.
template <class P, class Args>
SMELT_DEVICE void write_moments(const Args& a, int row, Moments own, int tile, int tiles, int share, int sharers) {
  if (row >= P::rows(a)) return;
  float* const parts = P::made_moments(a) + i64(row) * (2 * P::kMadeParts);
  for (int part = tile + share * tiles; part < P::kMadeParts; part += sharers * tiles)
    store(parts + 2 * part, part == tile ? own.sum : 0.0f, part == tile ? own.squares : 0.0f);
}

}  // namespace smelt
