#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#include <stb_image.h>

#include <climits>
#include <memory>

#include "tools/byte_reader.hpp"
#include "tools/image.hpp"

namespace smelt::tools {
namespace {

constexpr std::string_view kJpegMagic = "\xff\xd8\xff";
constexpr std::string_view kPngMagic = "\x89PNG\r\n\x1a\n";
constexpr std::int64_t kMostPixels = std::int64_t{1} << 28;

std::string_view find_exif(std::string_view content) {
  const ByteReader file{content, /*big_endian=*/true};
  if (content.starts_with(kPngMagic)) {
    for (std::uint64_t at = kPngMagic.size(); file.has(at, 8); at += 12 + file.integer(at, 4)) {
      if (file.bytes(at + 4, 4) == "eXIf") return content.substr(at + 8, file.integer(at, 4));
    }
    return {};
  }
  constexpr std::uint64_t kApp1 = 0xffe1;
  constexpr std::uint64_t kStartOfScan = 0xffda;
  for (std::uint64_t at = 2; file.has(at, 10) && file.integer(at, 2) != kStartOfScan;
       at += 2 + file.integer(at + 2, 2)) {
    if (file.integer(at, 2) == kApp1 && file.bytes(at + 4, 4) == "Exif") return content.substr(at + 10);
  }
  return {};
}

/// From 1, upright, to 8. Damaged metadata does not spoil the pixels, so it counts as upright.
std::uint64_t exif_orientation(std::string_view exif) {
  constexpr std::uint64_t kOrientationTag = 0x112;
  const ByteReader tiff{exif, exif.starts_with("MM")};
  if (!tiff.has(0, 8) || !tiff.has(tiff.integer(4, 4), 2)) return 1;
  std::uint64_t at = tiff.integer(4, 4) + 2;
  for (std::uint64_t left = tiff.integer(at - 2, 2); left > 0 && tiff.has(at, 12); --left, at += 12) {
    if (tiff.integer(at, 2) != kOrientationTag) continue;
    const std::uint64_t orientation = tiff.integer(at + 8, 2);
    return orientation <= 8 ? orientation : 1;
  }
  return 1;
}

[[noreturn]] void fail_decoding() {
  const char* const reason = stbi_failure_reason();
  fail(ErrorKind::File, "the image cannot be decoded ({}); save it again as JPEG or PNG",
       reason != nullptr ? reason : "damaged");
}

}  // namespace

bool is_image(std::string_view content) { return content.starts_with(kJpegMagic) || content.starts_with(kPngMagic); }

Image decode_image(std::string_view content) {
  if (content.size() > INT_MAX) fail(ErrorKind::File, "the image file is over 2 GB; save a smaller one");
  const auto* const bytes = reinterpret_cast<const stbi_uc*>(content.data());
  const int size = static_cast<int>(content.size());
  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_memory(bytes, size, &width, &height, &channels) == 0) fail_decoding();
  if (std::int64_t{width} * height > kMostPixels) {
    fail(ErrorKind::File, "the image has {}x{} pixels, over the limit of {}; scale it down", width, height,
         kMostPixels);
  }
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> stored(
      stbi_load_16_from_memory(bytes, size, &width, &height, &channels, Image::kChannels), &stbi_image_free);
  if (!stored) fail_decoding();

  const std::uint64_t orientation = exif_orientation(find_exif(content));
  const bool transposed = orientation >= 5;
  const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image(transposed ? height : width, transposed ? width : height);
  const stbi_us* source = stored.get();
  for (int row = 0; row < height; ++row) {
    for (int column = 0; column < width; ++column) {
      const int x = mirrors_columns ? width - 1 - column : column;
      const int y = mirrors_rows ? height - 1 - row : row;
      float* const pixel = transposed ? image.pixel(y, x) : image.pixel(x, y);
      for (int c = 0; c < Image::kChannels; ++c) pixel[c] = static_cast<float>(*source++) / 65535.0F;
    }
  }
  return image;
}

}  // namespace smelt::tools
