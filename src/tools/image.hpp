#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace smelt::tools {

/// Rows of red, green and blue, each from 0 to 1.
struct Image {
  static constexpr std::int64_t kChannels = 3;

  std::int64_t width = 0;
  std::int64_t height = 0;
  std::vector<float> values;

  Image(std::int64_t columns, std::int64_t rows) : width(columns), height(rows), values(columns * rows * kChannels) {}
  float* pixel(std::int64_t x, std::int64_t y) { return &values[(y * width + x) * kChannels]; }
  const float* pixel(std::int64_t x, std::int64_t y) const { return &values[(y * width + x) * kChannels]; }
};

/// Whether `content` starts as a JPEG or a PNG does.
bool is_image(std::string_view content);

/// Decodes a JPEG or PNG, turned upright as its EXIF orientation says. Alpha is dropped.
Image decode_image(std::string_view content);

/// A run of pixels along one axis of an image that has been scaled to `scaled_size`.
struct Window {
  std::int64_t scaled_size = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Scales and crops with an antialiased bilinear filter: the one that Pillow and torchvision train models with.
Image resampled(const Image& image, const Window& columns, const Window& rows);

}  // namespace smelt::tools
