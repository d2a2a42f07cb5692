#include "tools/image_input.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/ports.hpp"
#include "tools/numbers.hpp"

namespace smelt::tools {
namespace {

using image::Picture;
using image::Window;

struct Geometry {
  bool has_batch = true;
  bool channels_last = false;
  std::int64_t batch = 1;
  std::int64_t channels = 3;
  std::int64_t height = 0;
  std::int64_t width = 0;

  Dims shape() const {
    Dims dims = channels_last ? Dims{batch, height, width, channels} : Dims{batch, channels, height, width};
    if (!has_batch) dims.erase(dims.begin());
    return dims;
  }
};

bool is_channel_count(std::int64_t size) { return size == 1 || size == 3; }

Geometry geometry_of(const Picture& image, const Port& port, ImageOptions::Layout layout) {
  const std::vector<PortDim> dims = port.shape.value_or(std::vector<PortDim>(4));
  const auto refuse = [&] {
    fail(ErrorKind::Input, "input '{}' takes {} {}, not an image of 1 or 3 channels in NCHW or NHWC order", port.name,
         name_of(port.dtype), declared_shape(port));
  };
  if ((dims.size() != 3 && dims.size() != 4) || !(is_float(port.dtype) || is_integer(port.dtype))) refuse();
  const std::size_t first = dims.size() - 3;
  const auto size_at = [&](std::size_t axis, std::int64_t free) {
    return dims[axis].size < 0 ? free : dims[axis].size;
  };

  Geometry geometry{.has_batch = first == 1, .batch = first == 1 ? size_at(0, 1) : 1};
  geometry.channels_last = layout == ImageOptions::Layout::Auto
                               ? !is_channel_count(dims[first].size) && is_channel_count(dims.back().size)
                               : layout == ImageOptions::Layout::Nhwc;
  const std::size_t rows = geometry.channels_last ? first : first + 1;
  geometry.channels = size_at(geometry.channels_last ? first + 2 : first, 3);
  geometry.height = size_at(rows, image.height);
  geometry.width = size_at(rows + 1, image.width);
  if (!is_channel_count(geometry.channels) || element_count(geometry.shape()) == 0) refuse();
  return geometry;
}

Picture fitted(const Picture& image, const Geometry& geometry, const ImageOptions& options) {
  const double zoom = std::max(static_cast<double>(geometry.width) / static_cast<double>(image.width),
                               static_cast<double>(geometry.height) / static_cast<double>(image.height)) /
                      options.crop_fraction;
  const auto window = [&](std::int64_t source, std::int64_t count) -> Window {
    if (options.resize == ImageOptions::Resize::Stretch) return {count, 0, count};
    // Rounded as torchvision's Resize and CenterCrop round.
    const auto scaled = std::max(static_cast<std::int64_t>(static_cast<double>(source) * zoom + 1e-6), count);
    return {scaled, std::llrint(static_cast<double>(scaled - count) / 2), count};
  };
  return resampled(image, window(image.width, geometry.width), window(image.height, geometry.height));
}

std::vector<double> for_each_channel(const std::vector<double>& values, std::int64_t channels, std::string_view what) {
  if (values.size() == 1) return std::vector<double>(channels, values.front());
  if (std::ssize(values) == channels) return values;
  fail(ErrorKind::Usage, "{} has {} numbers, but the input has {} channels; give one, or one for each", what,
       values.size(), channels);
}

}  // namespace

Tensor image_to_input(const Picture& image, const Port& port, const ImageOptions& options, const Notify& notify) {
  const Geometry geometry = geometry_of(image, port, options.layout);
  const std::vector<double> mean = for_each_channel(options.mean, geometry.channels, "--mean");
  const std::vector<double> deviation = for_each_channel(options.deviation, geometry.channels, "--std");
  const double scale = options.scale.value_or(is_float(port.dtype) ? 1 : 255);
  if (!options.scale && std::ranges::max(mean) > scale) {
    fail(ErrorKind::Usage, "--mean is above the brightest pixel, {}; for pixels from 0 to 255 add --scale 255", scale);
  }
  if (geometry.batch > 1)
    notify(fmt::format("input '{}' takes {} images: repeating this one", port.name, geometry.batch));

  Tensor tensor(port.dtype, geometry.shape());
  const Picture sized = fitted(image, geometry, options);
  const std::int64_t area = geometry.height * geometry.width;
  for (std::int64_t n = 0; n < geometry.batch; ++n) {
    for (std::int64_t at = 0; at < area; ++at) {
      const float* const rgb = &sized.values[at * Picture::kChannels];
      for (std::int64_t c = 0; c < geometry.channels; ++c) {
        const double pixel =
            geometry.channels == 1 ? 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2] : rgb[options.bgr ? 2 - c : c];
        const double value = (pixel * scale - mean[c]) / deviation[c];
        const std::int64_t within = geometry.channels_last ? at * geometry.channels + c : c * area + at;
        set_number(tensor, n * area * geometry.channels + within, is_float(port.dtype) ? value : std::round(value));
      }
    }
  }
  return tensor;
}

}  // namespace smelt::tools
