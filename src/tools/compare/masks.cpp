#include "tools/compare/masks.hpp"

#include <algorithm>
#include <cmath>

namespace smelt::tools {
namespace {

constexpr double kAlwaysMask = 1e30;
// BERT's -10000, with room for rounding and for the logit that it is added to.
constexpr double kMildestMask = -9900;
constexpr double kWidthOfLevel = 0.01;
// A causal mask and one for padding may differ, and may add up.
constexpr int kMostLevels = 4;
constexpr double kFarBeyond = 10;

struct Extent {
  std::size_t count = 0;
  double least = 0;
  double largest_size = 0;
};

Extent extent_above(double floor, std::span<const double> values) {
  Extent extent;
  for (const double value : values) {
    if (!(value > floor && std::abs(value) < kAlwaysMask)) continue;
    ++extent.count;
    extent.least = std::min(extent.least, value);
    extent.largest_size = std::max(extent.largest_size, std::abs(value));
  }
  return extent;
}

}  // namespace

Masks::Masks(std::span<const double> values) {
  Extent rest = extent_above(-kAlwaysMask, values);
  for (int level = 0; level < kMostLevels && rest.least <= kMildestMask; ++level) {
    const double top = rest.least * (1 - kWidthOfLevel);
    rest = extent_above(top, values);
    const bool is_all_masked = rest.count == 0 && level == 0 && values.size() > 1;
    if (is_all_masked || (rest.count > 0 && kFarBeyond * rest.largest_size <= -top)) highest_ = top;
  }
}

bool Masks::includes(double value) const { return value <= highest_ || std::abs(value) >= kAlwaysMask; }

}  // namespace smelt::tools
