#pragma once

#include <span>
#include <vector>

#include "compiler/quantize/calibration/calibration.hpp"

namespace smelt::quantize {

/// Where input channels vary together, a weight can make up for the rounding of those before it. This gives the order
/// to round them in, and the share of each earlier error to take back, so that the product's result changes least.
class Feedback {
 public:
  /// `steps` are those of the channels' encoding, which the weights have taken on.
  Feedback(const Correlations& correlations, std::span<const double> steps);

  /// The channels that vary most come first, as the most others are left to make up for them.
  const std::vector<std::size_t>& order() const { return order_; }
  /// For the channel at `turn` in that order, one share for each earlier turn.
  std::span<const float> shares(std::size_t turn) const { return shares_[turn]; }

 private:
  std::vector<std::size_t> order_;
  std::vector<std::vector<float>> shares_;
};

}  // namespace smelt::quantize
