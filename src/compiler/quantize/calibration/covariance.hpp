#pragma once

#include <random>
#include <vector>

#include "compiler/quantize/calibration/calibration.hpp"
#include "smelt/tensor.hpp"

namespace smelt::quantize {

/// How a tensor's channels vary together, from some positions of each sample. Its size does not grow with the samples.
class Covariance {
 public:
  /// Takes F32, and ignores a tensor of too many channels.
  void add(const Tensor& tensor, int axis);
  /// Empty if too little was seen.
  Correlations correlations() const;

 private:
  std::size_t count_ = 0;
  std::vector<float> origin_;  ///< Is taken from each value, so that a large mean costs no precision.
  std::vector<double> sums_;
  std::vector<double> products_;  ///< The lower triangle with its diagonal, by rows.
  std::mt19937_64 random_;        // NOLINT(cert-msc*): builds must repeat
};

}  // namespace smelt::quantize
