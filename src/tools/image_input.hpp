#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/image/picture.hpp"
#include "smelt/description.hpp"
#include "smelt/tensor.hpp"
#include "tools/text.hpp"

namespace smelt::tools {

/// How an image becomes a tensor: resized, then (pixel * scale - mean) / deviation, with pixels from 0 to 1.
struct ImageOptions {
  enum class Resize : std::uint8_t { Stretch, Crop };
  enum class Layout : std::uint8_t { Auto, Nchw, Nhwc };

  Resize resize = Resize::Stretch;
  /// With `Crop`, the share of the image's tighter side that is kept.
  double crop_fraction = 1;
  Layout layout = Layout::Auto;
  bool bgr = false;
  /// Unset means 1 for a float input and 255 for an integer one.
  std::optional<double> scale;
  /// One number, or one for each channel in the input's order.
  std::vector<double> mean{0};
  std::vector<double> deviation{1};

  bool operator==(const ImageOptions&) const = default;
};

/// A free height or width is the image's own. A fixed batch is filled with copies.
Tensor image_to_input(const image::Picture& image, const Port& port, const ImageOptions& options, const Notify& notify);

}  // namespace smelt::tools
