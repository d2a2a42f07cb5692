#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "smelt/tensor.hpp"

namespace smelt::quantize {

/// Counts magnitudes in bins of equal relative width, from the largest so far down. It needs no range in advance, so
/// one pass over the data does.
class Histogram {
 public:
  static constexpr int kBins = 256;

  /// Must come before `add` of anything as large.
  void reach(float magnitude);
  /// Zeros are left out, as every encoding holds them exactly.
  void add(float magnitude);

  double count(int bin) const { return counts_[static_cast<std::size_t>(bin)]; }
  /// Bin `b` holds `[edge(b), edge(b + 1))`. The first starts at 0.
  double edge(int bin) const;

 private:
  int first_ = 0;
  std::array<std::uint64_t, kBins> counts_{};
};

struct ChannelStatistics {
  float low = 0;   ///< At most 0.
  float high = 0;  ///< At least 0.
  double sum = 0;
  double sum_of_squares = 0;
  double sum_of_squared_means = 0;  ///< As above, with each value replaced by the mean of its sample.
  std::int64_t nonzero = 0;
};

/// What the samples put in one tensor. Its size does not grow with them.
struct Statistics {
  int axis = 1;
  bool has_histograms = false;
  std::int64_t count = 0;  ///< Of each channel's elements.
  std::int64_t samples = 0;
  std::vector<ChannelStatistics> channels{};
  std::vector<Histogram> histograms{};

  /// Takes F32. Returns false, and is of no more use, if an element is not finite.
  bool add(const Tensor& tensor);
  /// How many of a channel's values tell as much as one independent value. It is above 1 where those of a sample rise
  /// and fall together, as attention's results do.
  double redundancy(std::size_t channel) const;
};

}  // namespace smelt::quantize
