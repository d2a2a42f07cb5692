#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "smelt/tensor.hpp"
#include "tools/compare/options.hpp"

namespace smelt::tools {

/// The sums behind a relative error and a cosine.
struct Norms {
  double error = 0;
  double actual = 0;
  double expected = 0;
  double product = 0;

  void add(double actual_value, double expected_value);
  void add(const Norms& other);
  /// |actual - expected| / |expected|, in the Euclidean norm.
  double relative_error() const;
  double cosine() const;
};

struct NonFinite {
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  std::int64_t negative_infinities = 0;  ///< Among `infinities`.

  bool operator==(const NonFinite&) const = default;
};

/// How one output differs from the reference's, over any number of samples.
struct Difference {
  struct Element {
    std::size_t sample = 0;
    Dims index;
    double actual = 0;
    double expected = 0;
  };

  struct Row {
    std::size_t sample = 0;
    std::int64_t index = 0;
    double error = 0;     ///< The norm of the difference.
    double expected = 0;  ///< The norm of the reference's values.
  };

  /// A row is lost if its relative error is above this: hardly better than zeros.
  static constexpr double kLostRowError = 0.75;

  /// Returns the sample's own `error`, or its `mask_error` if that is greater. It is infinite if there is a conflict.
  double add(const Value& actual, const Value& expected, std::size_t sample,
             const std::optional<Closeness>& closeness = {});

  /// The relative error; for discrete values, the share that differ.
  double error() const;
  double mean_error() const;
  std::optional<double> top1_agreement() const;
  /// The mean share of the reference's five best that are among the engine's.
  std::optional<double> top5_agreement() const;

  bool ranks = true;  ///< Whether to measure the agreement of rankings, which costs the most.
  /// Indices, labels, masks and strings: what is either equal or not. 8-bit integers count as quantities.
  bool is_discrete = false;
  std::int64_t elements = 0;
  std::int64_t finite_elements = 0;  ///< On both sides. Strings count.
  std::int64_t unequal = 0;
  std::int64_t not_close = 0;
  Norms norms;
  double error_sum = 0;
  double largest_error = 0;
  std::optional<Element> at_largest_error;
  double largest_expected = 0;
  double mask_error = 0;  ///< The largest relative error of one of the reference's `Masks`.
  double step = 0;        ///< 1 for integers, whose rounding may go either way.

  NonFinite actual_non_finite;
  NonFinite expected_non_finite;
  /// Elements where a NaN or an infinity meets something else.
  std::int64_t conflicts = 0;
  /// The first sample whose sides have unlike numbers of NaNs or infinities, wherever those lie.
  std::optional<std::size_t> unlike_non_finite;
  /// The first difference of shape or kind, which leaves that sample out.
  std::string mismatch;

  /// Rows are the items of the first axis.
  std::int64_t rows = 0;
  double row_cosine_sum = 0;
  double lowest_row_cosine = 1;
  double largest_row = 0;       ///< The reference's, by its norm.
  std::optional<Row> lost_row;  ///< The one with the largest error.

  /// Rankings are along the last axis.
  std::int64_t rankings = 0;
  std::int64_t same_top1 = 0;
  std::int64_t top5_rankings = 0;
  std::int64_t shared_in_top5 = 0;
};

/// A numeric tensor's elements.
std::vector<double> doubles_of(const Tensor& tensor);

/// The positions of the `count` highest scores, highest first. NaN ranks last, and the first of equals wins.
std::vector<std::int64_t> best_positions(std::span<const double> scores, std::size_t count);

}  // namespace smelt::tools
