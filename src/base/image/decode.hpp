#pragma once

#include <string_view>

#include "smelt/tensor.hpp"

namespace smelt::image {

inline constexpr std::string_view kFormats = "JPEG, PNG, WebP, BMP, TIFF or binary PNM";

struct Decoded {
  /// Height by width by red, green and blue, as stored. They are U16 if the file has 16 bits, and else U8.
  Tensor pixels;
  /// EXIF's number for how to turn them, from 1, which is upright, to 8.
  int orientation = 1;
};

/// Whether `content` starts as one of `kFormats` does.
bool is_image(std::string_view content);
/// Alpha is dropped.
Decoded decode(std::string_view content);

}  // namespace smelt::image
