#pragma once

#include "scalar.cuh"

// A rewritten filter has weights that the model does not, which would spread an infinity or a NaN. So the sums that
// meet one are worked out again, term by term.
namespace smelt {

/// The host's `ir::WeightKind` has the same numbers.
enum WeightKind : u8 { kFillerWeight, kPlainWeight, kMixedWeight };

SMELT_DEVICE float term_of(float input, float weight, u8 kind) {
  if (kind == kFillerWeight) return 0;
  return kind == kMixedWeight && fabsf(input) == float_infinity() ? float_nan() : input * weight;
}

/// A thread has `kColumns` sums in each of `kRows` rows. `exact_at` works one of them out again.
template <int kRows, int kColumns, class SumAt, class ExactAt>
SMELT_DEVICE void mend_spoilt_rows(SumAt sum_at, ExactAt exact_at) {
  // Such an input spoils all the sums of its row, so one of them tells.
  u32 spoilt = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) spoilt |= u32(!(fabsf(sum_at(i, 0)) < float_infinity())) << i;
#pragma unroll 1
  for (int n = 0; spoilt >> n / kColumns != 0; ++n) {
    if ((spoilt >> n / kColumns & 1) == 0) continue;
    const float exact = exact_at(n / kColumns, n % kColumns);
    // Registers cannot be indexed.
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i) {
      float& sum = sum_at(i / kColumns, i % kColumns);
      sum = i == n ? exact : sum;
    }
  }
}

/// The same where `sum_at(i, j)` is that of a product's `row_of(i)` and `column_of(i, j)`.
template <class P, int kRows, int kColumns, class Args, class SumAt, class RowOf, class ColumnOf>
SMELT_DEVICE void mend_sums(const Args& a, int batch, SumAt sum_at, RowOf row_of, ColumnOf column_of) {
  mend_spoilt_rows<kRows, kColumns>(sum_at, [&](int i, int j) {
    return row_of(i) < P::rows(a) ? P::exact_sum(a, batch, row_of(i), column_of(i, j)) : 0.0f;
  });
}

}  // namespace smelt
