#pragma once

#include <span>
#include <vector>

#include "compiler/quantize/calibration/calibration.hpp"
#include "smelt/options.hpp"

namespace smelt::quantize {

/// A number for each channel, or one for all.
struct PerChannel {
  std::vector<double> values{0.0};

  double operator[](std::size_t channel) const { return values[values.size() == 1 ? 0 : channel]; }
  bool is_all(double value) const;
};

PerChannel operator+(const PerChannel& a, const PerChannel& b);
PerChannel operator*(const PerChannel& a, const PerChannel& b);
PerChannel operator/(const PerChannel& a, const PerChannel& b);

/// real = (element - zero) * step
struct Encoding {
  DType dtype = DType::I8;
  PerChannel step;
  PerChannel zero{};
  int axis = 1;
};

/// The finest encoding, in int8 or fp8, that covers all of `ranges`.
Encoding encoding_for(std::span<const Range* const> ranges, Precision precision, int axis, bool is_by_channel,
                      bool takes_offsets);

}  // namespace smelt::quantize
