#include <algorithm>
#include <cmath>

#include "tools/image.hpp"

namespace smelt::tools {
namespace {

/// Resamples each row and writes it as a column, so that two calls do both axes.
Image resample_rows_transposed(const Image& image, const Window& window) {
  const double step = static_cast<double>(image.width) / static_cast<double>(window.scaled_size);
  const double radius = std::max(step, 1.0);
  Image result(image.height, window.count);
  std::vector<float> weights;
  for (std::int64_t i = 0; i < window.count; ++i) {
    const double centre = (static_cast<double>(window.first + i) + 0.5) * step - 0.5;
    const auto first = std::max<std::int64_t>(std::llround(std::ceil(centre - radius)), 0);
    const auto last = std::min<std::int64_t>(std::llround(std::floor(centre + radius)), image.width - 1);
    weights.clear();
    float total = 0;
    for (std::int64_t x = first; x <= last; ++x) {
      total += weights.emplace_back(1 - std::abs(static_cast<double>(x) - centre) / radius);
    }
    for (float& weight : weights) weight /= total;
    for (std::int64_t y = 0; y < image.height; ++y) {
      const float* source = image.pixel(first, y);
      float* const target = result.pixel(y, i);
      for (const float weight : weights) {
        for (int c = 0; c < Image::kChannels; ++c) target[c] += weight * *source++;
      }
    }
  }
  return result;
}

}  // namespace

Image resampled(const Image& image, const Window& columns, const Window& rows) {
  return resample_rows_transposed(resample_rows_transposed(image, columns), rows);
}

}  // namespace smelt::tools
