#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace smelt::quantize {

/// How a tensor's channels vary together.
struct Correlations {
  static constexpr double kOne = 127;

  std::vector<float> deviations;   ///< For each channel, or empty if unknown.
  std::vector<std::int8_t> pairs;  ///< The triangle below the diagonal, by rows.

  double between(std::size_t a, std::size_t b) const {
    return pairs[std::max(a, b) * (std::max(a, b) - 1) / 2 + std::min(a, b)] / kOne;
  }
};

/// What is known of one tensor's values.
struct Range {
  /// What the ends of an 8-bit integer stand for: one pair for the whole tensor, or one for each channel.
  std::vector<float> low;
  std::vector<float> high;
  float peak = 0;             ///< The largest magnitude. FP8 goes by it, as it gains nothing from clipping.
  std::vector<float> mean{};  ///< For each channel, or empty if unknown.
  Correlations correlations{};
};

/// All that quantising takes from data.
struct Calibration {
  std::map<std::string, Range> ranges;    ///< By `tensor_labels`.
  std::set<std::string> kept_in_float{};  ///< The results of the products that were found too sensitive for 8 bits.
  std::string model{};                    ///< The `fingerprint` of the model that it was measured on.
  std::string method{};
  std::int64_t sample_count = 0;
};

}  // namespace smelt::quantize
