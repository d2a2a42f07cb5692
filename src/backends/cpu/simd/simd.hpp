#pragma once

#include <cstdint>

#include "backends/cpu/map/operation.hpp"
#include "backends/cpu/simd/rows.hpp"

namespace smelt::backends::cpu {

/// The floats in the widest vector of any target.
inline constexpr std::int64_t kVectorLanes = 16;

/// The vector kernels for the instruction set of this processor.
struct Simd {
  const char* name;
  /// Null for an operation that has no kernel. Select takes any lanes of 32 bits.
  Operation (*float_operation)(ir::Op op);
  /// Likewise, where the second argument is one lane.
  Operation (*operation_with_number)(ir::Op op);
  /// Likewise a sum of 32-bit integers.
  Operation add_word_number;
  /// To the bounds in one lane of each of the other two arguments, which are not NaN.
  Operation clamp;
  /// As `spread_operation`, for lanes of 32 bits.
  Operation spread;
  /// For each row of Truths, the second argument's I64 plus the place of the first that holds, or else the highest I64.
  Operation first_true;
  /// Copies a matrix of 32-bit lanes. Without data in `from`, it writes zeros.
  void (*copy_rows)(Rows<float> to, Rows<const float> from, std::int64_t rows, std::int64_t columns);
  /// `rows` and `columns` are those of `from`.
  void (*transpose)(Rows<float> to, Rows<const float> from, std::int64_t rows, std::int64_t columns);
  /// Each total takes in its term, which lie `step` apart in a row: by adding it times `weight`, or as the greater.
  using FoldRows = void (*)(Rows<float> totals, Rows<const float> terms, std::int64_t step, std::int64_t rows,
                            std::int64_t columns, float weight);
  FoldRows add_rows;
  FoldRows raise_rows;
  void (*count_up)(std::int64_t* to, std::int64_t first, std::int64_t step, std::int64_t count);
  /// `totals[i]` is the sum of column i.
  void (*sum_rows)(float* totals, Rows<const float> terms, std::int64_t rows, std::int64_t columns);
  /// The fold of a sum, for terms that are the products of two arguments.
  Operation sum_products;
  /// One step of running sums. `totals` has them and then their rounding errors, in rows of whole vectors.
  void (*add_to_totals)(float* sums, Rows<float> totals, const float* terms, std::int64_t count);
  /// `memcpy` is ten times slower on AMD's processors when the two addresses lie close within their pages.
  void (*copy_bytes)(std::uint8_t* to, const std::uint8_t* from, std::int64_t count);
  /// Whether the intersection over union of `box` and any of `count` others, held by corner, exceeds the threshold.
  bool (*overlaps_any)(const float* box, Rows<const float> corners, std::int64_t count, float threshold);
  /// Copies indices along an axis of `size`, in which negative ones count from the end. If any is out of range, it is
  /// clamped and the result is false.
  bool (*wrap_indices)(std::int64_t* to, const std::int64_t* from, std::int64_t count, std::int64_t size);
  /// Writes `one` for each byte that is not 0, and 0 for the rest.
  void (*mark_bytes)(std::uint8_t* to, const std::uint8_t* from, std::int64_t count, std::uint8_t one);
  /// As `first_true`, for the first float that is a NaN, or equals its row's lane of the third argument.
  Operation first_equal;
  void (*count_up_words)(std::int32_t* to, std::int64_t first, std::int64_t step, std::int64_t count);
};

const Simd& simd();

}  // namespace smelt::backends::cpu
