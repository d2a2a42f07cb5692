#include "tools/compare/difference.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "tools/compare/masks.hpp"
#include "tools/numbers.hpp"

namespace smelt::tools {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Beyond this relative error the engine has lost a mask, which every measure should show.
constexpr double kLostMaskError = 0.5;
constexpr std::size_t kTop = 5;
constexpr std::int64_t kLeastForMedian = 16;
constexpr std::int64_t kLeastForSteadyRow = 8;

double ratio(double part, double whole) { return part == 0 ? 0 : part / whole; }
double share(std::int64_t part, std::int64_t whole) {
  return ratio(static_cast<double>(part), static_cast<double>(whole));
}

bool is_quantity(DType dtype) { return is_float(dtype) || (is_integer(dtype) && bits_of(dtype) <= 8); }

Dims index_of(std::int64_t position, Dims shape) {
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) position /= std::exchange(*size, position % *size);
  return shape;
}

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

void count(double value, NonFinite& counts) {
  counts.nans += std::isnan(value) ? 1 : 0;
  counts.infinities += std::isinf(value) ? 1 : 0;
  counts.negative_infinities += value == -kInfinity ? 1 : 0;
}

void count_all(const Tensor& tensor, NonFinite& counts) {
  if (!is_float(tensor.dtype())) return;
  for (const double value : doubles_of(tensor)) count(value, counts);
}

/// A sound 8-bit engine now and then decides a close case the other way, which changes a whole row of probabilities or
/// of a few scores.
bool has_volatile_rows(const Dims& shape, std::int64_t row_length, std::span<const double> values) {
  const auto is_probability = [](double value) { return value >= 0 && value <= 1; };
  return row_length < kLeastForSteadyRow || (shape.size() <= 2 && std::ranges::all_of(values, is_probability));
}

/// The length of the axis that ranks classes or tokens, or 0. Feature maps have none.
std::size_t ranked_length(const Tensor& tensor) {
  Dims shape = tensor.shape();
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  const bool is_ranked = !shape.empty() && shape.size() <= 3 && shape.back() > 1 && is_quantity(tensor.dtype());
  return is_ranked ? static_cast<std::size_t>(shape.back()) : 0;
}

void add_ranking(Difference& total, std::span<const double> actual, std::span<const double> expected) {
  if (std::ranges::none_of(expected, [](double score) { return score > -kInfinity; })) return;
  const std::vector<std::int64_t> own = best_positions(actual, kTop);
  const std::vector<std::int64_t> other = best_positions(expected, kTop);
  // Where the reference has a tie, either choice agrees.
  const auto reaches = [&](std::int64_t position, std::int64_t rival) {
    if (std::isnan(actual[position])) return position == rival && std::isnan(expected[rival]);
    return expected[position] >= expected[rival];
  };
  ++total.rankings;
  total.same_top1 += reaches(own.front(), other.front()) ? 1 : 0;
  if (actual.size() <= kTop) return;
  ++total.top5_rankings;
  total.shared_in_top5 +=
      std::ranges::count_if(own, [&](std::int64_t position) { return reaches(position, other.back()); });
}

/// Adds one sample's tensors to the total, and keeps that sample's own error.
class Adder {
 public:
  Adder(Difference& total, std::size_t sample, const std::optional<Closeness>& closeness)
      : total_(total), sample_(sample), closeness_(closeness) {}

  void add(const Value& actual, const Value& expected) {
    if (actual.index() != expected.index()) return mismatch(kind_of(actual), kind_of(expected));
    if (const auto* tensor = std::get_if<Tensor>(&actual)) return add(*tensor, std::get<Tensor>(expected));
    if (const auto* own = std::get_if<Sequence>(&actual)) {
      const auto& other = std::get<Sequence>(expected);
      if (own->size() != other.size()) return mismatch(kind_of(actual), kind_of(expected));
      for (std::size_t i = 0; i < own->size(); ++i) add((*own)[i], other[i]);
    }
  }

  double error() const {
    if (is_broken_) return kInfinity;
    return total_.is_discrete ? share(unequal_, elements_) : std::max(norms_.relative_error(), mask_error_);
  }

 private:
  static std::string kind_of(const Value& value) {
    if (const auto* sequence = std::get_if<Sequence>(&value)) return fmt::format("a sequence of {}", sequence->size());
    const auto* tensor = std::get_if<Tensor>(&value);
    return tensor != nullptr ? fmt::format("{} {}", name_of(tensor->dtype()), to_string(tensor->shape())) : "nothing";
  }

  void mismatch(const std::string& actual, const std::string& expected) {
    is_broken_ = true;
    if (!total_.mismatch.empty()) return;
    total_.mismatch = fmt::format("the engine gives {} and the reference {}", actual, expected);
  }

  void add(const Tensor& actual, const Tensor& expected) {
    const bool has_strings = actual.dtype() == DType::String;
    if (actual.shape() != expected.shape() || has_strings != (expected.dtype() == DType::String)) {
      count_all(actual, total_.actual_non_finite);
      count_all(expected, total_.expected_non_finite);
      return mismatch(kind_of(actual), kind_of(expected));
    }
    const std::int64_t length = actual.element_count();
    total_.is_discrete = !is_quantity(actual.dtype());
    total_.step = is_integer(actual.dtype()) ? 1 : 0;
    total_.elements += length;
    elements_ += length;
    for (std::int64_t i = 0; total_.is_discrete && i < length; ++i) {
      const bool is_equal = has_strings ? actual.elements<std::string>()[i] == expected.elements<std::string>()[i]
                                        : number_at(actual, i) == number_at(expected, i);
      unequal_ += is_equal ? 0 : 1;
      total_.unequal += is_equal ? 0 : 1;
      total_.not_close += has_strings && !is_equal ? 1 : 0;
    }
    total_.finite_elements += has_strings ? length : 0;
    if (has_strings || length == 0) return;
    const std::vector<double> own = doubles_of(actual);
    const std::vector<double> other = doubles_of(expected);
    // Quantised values count from a zero point, which their median stands in for. It would hide errors otherwise.
    origin_ = is_integer(expected.dtype()) && !total_.is_discrete && length >= kLeastForMedian ? median_of(other) : 0;
    masks_ = is_float(actual.dtype()) ? Masks(other) : Masks();
    const std::int64_t row_length = actual.shape().size() > 1 ? length / actual.shape().front() : length;
    const bool is_volatile = has_volatile_rows(actual.shape(), row_length, other);
    for (std::int64_t start = 0; start < length; start += row_length) {
      Norms row;
      const std::int64_t finite_before = total_.finite_elements;
      for (std::int64_t i = start; i < start + row_length; ++i) {
        // A double cannot tell large integers apart.
        const double error =
            total_.is_discrete ? static_cast<double>(number_at(actual, i) - number_at(expected, i)) : own[i] - other[i];
        add_element(own[i], other[i], std::abs(error), i, actual.shape(), row);
      }
      if (total_.finite_elements > finite_before || row.error > 0) add_row(row, start / row_length, is_volatile);
    }
    const std::size_t ranked = total_.ranks ? ranked_length(actual) : 0;
    for (std::size_t start = 0; ranked > 0 && start < own.size(); start += ranked) {
      add_ranking(total_, std::span(own).subspan(start, ranked), std::span(other).subspan(start, ranked));
    }
  }

  void add_element(double actual, double expected, double error, std::int64_t position, const Dims& shape, Norms& row) {
    if (!std::isfinite(actual) || !std::isfinite(expected)) {
      count(actual, total_.actual_non_finite);
      count(expected, total_.expected_non_finite);
      if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return;
      ++total_.conflicts;
      row.error = kInfinity;
      return add_error(kInfinity, actual, expected, position, shape);
    }
    ++total_.finite_elements;
    if (closeness_ && error > closeness_->absolute + closeness_->relative * std::abs(expected)) ++total_.not_close;
    if (masks_.includes(expected)) {
      const double relative_error = error / std::abs(expected);
      mask_error_ = std::max(mask_error_, relative_error);
      total_.mask_error = std::max(total_.mask_error, relative_error);
      if (relative_error <= kLostMaskError) return;
    }
    row.add(actual - origin_, expected - origin_);
    total_.largest_expected = std::max(total_.largest_expected, std::abs(expected));
    add_error(error, actual, expected, position, shape);
  }

  void add_error(double error, double actual, double expected, std::int64_t position, const Dims& shape) {
    total_.error_sum += error;
    if (error <= total_.largest_error) return;
    total_.largest_error = error;
    total_.at_largest_error = {sample_, index_of(position, shape), actual, expected};
  }

  void add_row(const Norms& row, std::int64_t index, bool is_volatile) {
    norms_.add(row);
    total_.norms.add(row);
    ++total_.rows;
    total_.row_cosine_sum += row.cosine();
    total_.lowest_row_cosine = std::min(total_.lowest_row_cosine, row.cosine());
    const Difference::Row sizes{sample_, index, std::sqrt(row.error), std::sqrt(row.expected)};
    total_.largest_row = std::max(total_.largest_row, sizes.expected);
    const bool is_lost = row.relative_error() > Difference::kLostRowError && (!is_volatile || row.actual == 0);
    if (is_lost && (!total_.lost_row || sizes.error > total_.lost_row->error)) total_.lost_row = sizes;
  }

  Difference& total_;
  std::size_t sample_;
  const std::optional<Closeness>& closeness_;
  Norms norms_;
  Masks masks_;
  double mask_error_ = 0;
  double origin_ = 0;
  std::int64_t elements_ = 0;
  std::int64_t unequal_ = 0;
  bool is_broken_ = false;
};

}  // namespace

void Norms::add(double actual_value, double expected_value) {
  error += (actual_value - expected_value) * (actual_value - expected_value);
  actual += actual_value * actual_value;
  expected += expected_value * expected_value;
  product += actual_value * expected_value;
}

void Norms::add(const Norms& other) {
  error += other.error;
  actual += other.actual;
  expected += other.expected;
  product += other.product;
}

double Norms::relative_error() const { return std::isfinite(error) ? std::sqrt(ratio(error, expected)) : kInfinity; }

double Norms::cosine() const {
  if (error == 0) return 1;
  return std::isfinite(error) ? std::clamp(ratio(product, std::sqrt(actual) * std::sqrt(expected)), -1.0, 1.0) : 0;
}

double Difference::add(const Value& actual, const Value& expected, std::size_t sample,
                       const std::optional<Closeness>& closeness) {
  Adder adder(*this, sample, closeness);
  adder.add(actual, expected);
  if (!unlike_non_finite && actual_non_finite != expected_non_finite) unlike_non_finite = sample;
  return adder.error();
}

double Difference::error() const { return is_discrete ? share(unequal, elements) : norms.relative_error(); }
double Difference::mean_error() const { return ratio(error_sum, static_cast<double>(elements)); }

std::optional<double> Difference::top1_agreement() const {
  return rankings > 0 ? std::optional(share(same_top1, rankings)) : std::nullopt;
}

std::optional<double> Difference::top5_agreement() const {
  return top5_rankings > 0 ? std::optional(share(shared_in_top5, top5_rankings) / kTop) : std::nullopt;
}

std::vector<double> doubles_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32) {
    const std::span<const float> floats = tensor.elements<const float>();
    return {floats.begin(), floats.end()};
  }
  std::vector<double> values(static_cast<std::size_t>(tensor.element_count()));
  for (std::int64_t i = 0; double& value : values) value = static_cast<double>(number_at(tensor, i++));
  return values;
}

std::vector<std::int64_t> best_positions(std::span<const double> scores, std::size_t count) {
  std::vector<std::int64_t> positions(scores.size());
  std::iota(positions.begin(), positions.end(), 0);
  const auto end = positions.begin() + static_cast<std::ptrdiff_t>(std::min(count, positions.size()));
  const auto score = [&](std::int64_t position) {
    return std::isnan(scores[position]) ? -kInfinity : scores[position];
  };
  std::ranges::partial_sort(positions, end, [&](std::int64_t one, std::int64_t other) {
    return score(one) != score(other) ? score(one) > score(other) : one < other;
  });
  return {positions.begin(), end};
}

}  // namespace smelt::tools
