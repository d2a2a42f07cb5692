#pragma once

#include <algorithm>
#include <cstdint>

#include "ir/body.hpp"

// How large a number may plausibly be. Proofs are useless here: worst cases overflow within three layers of any
// network. So data is taken to be of moderate size, and only what is known to make it grow counts: large constants,
// squares, exponentials, long sums, and the weights of the layers that follow a norm.
namespace smelt::passes {

struct Range {
  enum class Kind : std::uint8_t {
    Constant,
    Bounded,  ///< A gate, a mask or a position: it does not enlarge what it multiplies.
    Data,
    Whole,    ///< Rounded to an integer: taking it from its source leaves a fraction.
    Maximum,  ///< Taking it from its source leaves nothing positive.
    Root,     ///< Dividing by it is a norm.
    Inverse,  ///< Of a root: multiplying by it is a norm. The range is that of its constant factor.
  };
  /// The peak of data with a deviation of 1.
  static constexpr double kUnitPeak = 8;

  Kind kind = Kind::Data;
  double low = -kUnitPeak;
  double high = kUnitPeak;
  /// Through how many more products the estimate holds. A norm fixes the scale, which each layer then blurs.
  int layers_left = 0;
  double terms = 1;       ///< If it is a sum, of how many.
  bool is_steep = false;  ///< A product of data with data, or a quotient by it.
  /// It comes of a power or an exponential of data. Most of those are harmless, so they widen one product and no more.
  bool is_guess = false;
  double root_mean_square = 0;  ///< Of a constant tensor.

  double peak() const { return std::max(-low, high); }
};

Range constant_range(double value);
/// What can be expected of unknown elements of a type.
Range range_of_type(DType dtype);
/// One or the other.
Range either(const Range& a, const Range& b);
/// The sum of `count` products.
Range product_range(const Range& left, const Range& right, double count);
/// A unary operation, or a reduction of `count` terms.
Range unary_range(ir::Op op, const Range& a, double count);
Range binary_range(ir::Op op, const Range& a, const Range& b);

}  // namespace smelt::passes
