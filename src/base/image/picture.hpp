#pragma once

#include <cstdint>
#include <vector>

#include "base/image/decode.hpp"

namespace smelt::image {

/// Rows of red, green and blue, each from 0 to 1.
struct Picture {
  static constexpr std::int64_t kChannels = 3;

  std::int64_t width = 0;
  std::int64_t height = 0;
  std::vector<float> values;

  Picture(std::int64_t columns, std::int64_t rows) : width(columns), height(rows), values(columns * rows * kChannels) {}
  float* pixel(std::int64_t x, std::int64_t y) { return &values[(y * width + x) * kChannels]; }
  const float* pixel(std::int64_t x, std::int64_t y) const { return &values[(y * width + x) * kChannels]; }
};

Picture upright(const Decoded& image);

/// A run of pixels along one axis of a picture that has been scaled to `scaled_size`.
struct Window {
  std::int64_t scaled_size = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Scales and crops with an antialiased bilinear filter: the one that Pillow and torchvision train models with.
Picture resampled(const Picture& picture, const Window& columns, const Window& rows);

}  // namespace smelt::image
