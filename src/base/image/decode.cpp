// JPEG, PNG and WebP go through the libraries that Pillow and OpenCV use, so that the pixels equal theirs.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_PNM
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#include "base/image/decode.hpp"

#include <libexif/exif-data.h>
#include <png.h>
#include <stb_image.h>
#include <turbojpeg.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "base/fail.hpp"
#include "base/image/codecs.hpp"

namespace smelt::image {
namespace {

using namespace std::string_view_literals;

constexpr std::int64_t kMostPixels = std::int64_t{1} << 28;

template <class T, class Free>
auto owned(T* object, Free* free) {
  return std::unique_ptr<T, Free*>(object, free);
}

const unsigned char* bytes_of(std::string_view file) { return reinterpret_cast<const unsigned char*>(file.data()); }

/// Of a JPEG file, or of EXIF data with its heading. Damaged metadata does not spoil the pixels, so it means upright.
int orientation_in(std::string_view content) {
  const auto exif = owned(exif_data_new_from_data(bytes_of(content), content.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

int orientation_in_chunk(const unsigned char* bytes, std::size_t size) {
  const std::string chunk(bytes, bytes + size);
  return orientation_in(chunk.starts_with("Exif") ? chunk : std::string("Exif\0\0"sv) + chunk);
}

Decoded decode_jpeg(std::string_view file) {
  const auto decoder = owned(tjInitDecompress(), tjDestroy);
  if (!decoder) throw std::bad_alloc();
  const auto check = [&](int status) {
    if (status == 0) return;
    // Cameras write stray bytes between sections, which cost no pixel.
    const std::string_view cause = tjGetErrorStr2(decoder.get());
    if (tjGetErrorCode(decoder.get()) == TJERR_FATAL || cause.find("extraneous") == std::string_view::npos ||
        file.rfind("\xff\xd9") == std::string_view::npos) {
      fail_damaged("JPEG", cause);
    }
  };
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  check(tjDecompressHeader3(decoder.get(), bytes_of(file), file.size(), &width, &height, &subsampling, &colours));
  const Tensor pixels = allocate_pixels(DType::U8, width, height);
  const bool has_inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  const Tensor stored = has_inks ? Tensor(DType::U8, {height, width, 4}) : pixels;
  const std::span values = stored.elements<std::uint8_t>();
  check(tjDecompress2(decoder.get(), bytes_of(file), file.size(), values.data(), width, 0, height,
                      has_inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_LIMITSCANS));
  // JPEG stores inks inverted.
  const std::span rgb = pixels.elements<std::uint8_t>();
  for (std::size_t i = 0; has_inks && i < rgb.size(); ++i) {
    rgb[i] = static_cast<std::uint8_t>((values[i / 3 * 4 + i % 3] * values[i / 3 * 4 + 3] + 127) / 255);
  }
  return {pixels, orientation_in(file)};
}

struct PngReader {
  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* cause) { fail_damaged("PNG", cause); },
      [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

Decoded decode_png(std::string_view file) {
  PngReader reader;
  const auto end = owned(&reader, +[](PngReader* own) { png_destroy_read_struct(&own->png, &own->info, nullptr); });
  const auto [png, info] = reader;
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &file, [](png_structp from, unsigned char* to, std::size_t size) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(from));
    if (rest.size() < size) fail_damaged("PNG", "it is cut short");
    std::memcpy(to, rest.data(), size);
    rest.remove_prefix(size);
  });
  png_read_info(png, info);
  const std::int64_t height = png_get_image_height(png, info);
  Decoded image{allocate_pixels(png_get_bit_depth(png, info) == 16 ? DType::U16 : DType::U8,
                                png_get_image_width(png, info), height)};
  png_set_expand(png);
  png_set_gray_to_rgb(png);
  png_set_strip_alpha(png);
  png_set_swap(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const std::size_t row_bytes = png_get_rowbytes(png, info);
  ensure(row_bytes * height == image.pixels.byte_count(), "libpng gives red, green and blue");
  std::vector<unsigned char*> rows(height);
  for (std::int64_t y = 0; y < height; ++y) rows[y] = static_cast<unsigned char*>(image.pixels.data()) + y * row_bytes;
  png_read_image(png, rows.data());
  png_read_end(png, info);
  unsigned char* exif = nullptr;
  png_uint_32 size = 0;
  if (png_get_eXIf_1(png, info, &size, &exif) != 0) image.orientation = orientation_in_chunk(exif, size);
  return image;
}

Decoded decode_webp(std::string_view file) {
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes_of(file), file.size(), &features) != VP8_STATUS_OK) fail_damaged("WebP", "its header");
  if (features.has_animation != 0) fail(ErrorKind::Unsupported, "the WebP image is animated: save one of its frames");
  Decoded image{allocate_pixels(DType::U8, features.width, features.height)};
  const std::span rgb = image.pixels.elements<std::uint8_t>();
  if (WebPDecodeRGBInto(bytes_of(file), file.size(), rgb.data(), rgb.size(), 3 * features.width) == nullptr) {
    fail_damaged("WebP", "its pixels");
  }
  const WebPData data{bytes_of(file), file.size()};
  const auto chunks = owned(WebPDemux(&data), WebPDemuxDelete);
  if (WebPChunkIterator exif{}; chunks && WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    image.orientation = orientation_in_chunk(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return image;
}

Decoded decode_uncompressed(std::string_view file) {
  const std::string_view format = file.starts_with("BM") ? "BMP" : "PNM";
  const auto size = static_cast<int>(file.size());
  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_memory(bytes_of(file), size, &width, &height, &channels) == 0) {
    fail_damaged(format, "it is compressed, or its header is wrong");
  }
  if (stbi_is_16_bit_from_memory(bytes_of(file), size) != 0) fail_damaged(format, "it has 16 bits");
  // A BMP that is stored from the top down has a negative height.
  const Tensor pixels = allocate_pixels(DType::U8, width, std::abs(std::int64_t{height}));
  // stb reads zeros past the end of a file, so it is given a reader that notices.
  struct Source {
    std::string_view rest;
    bool is_short = false;
  } source{file};
  const stbi_io_callbacks reader{.read =
                                     [](void* own, char* to, int count) {
                                       auto& [rest, is_short] = *static_cast<Source*>(own);
                                       // It asks for 128 bytes to fill its buffer, and for any other number because it
                                       // needs them.
                                       is_short |= rest.empty() || (count != 128 && std::cmp_less(rest.size(), count));
                                       const std::size_t copied = rest.copy(to, count);
                                       rest.remove_prefix(copied);
                                       return static_cast<int>(copied);
                                     },
                                 .skip =
                                     [](void* own, int count) {
                                       std::string_view& rest = static_cast<Source*>(own)->rest;
                                       rest.remove_prefix(std::min<std::size_t>(count, rest.size()));
                                     },
                                 .eof = [](void* own) { return static_cast<Source*>(own)->rest.empty() ? 1 : 0; }};
  const auto stored = owned(stbi_load_from_callbacks(&reader, &source, &width, &height, &channels, 3), stbi_image_free);
  if (source.is_short) fail_damaged(format, "it is cut short");
  if (!stored || pixels.shape() != Dims{height, width, 3}) fail_damaged(format, "its pixels");
  std::memcpy(pixels.data(), stored.get(), pixels.byte_count());
  return {pixels};
}

using Decoder = Decoded (*)(std::string_view);

// The marks are long enough that raw numbers do not start with one by chance.
Decoder decoder_of(std::string_view file) {
  const auto has = [&](std::size_t at, std::string_view mark) {
    return file.size() >= at && file.substr(at).starts_with(mark);
  };
  if (has(0, "\xff\xd8\xff") && file.size() > 3 && (file[3] & 0xc0) == 0xc0) return decode_jpeg;
  if (has(0, "\x89PNG")) return decode_png;
  if (has(0, "RIFF") && has(8, "WEBP")) return decode_webp;
  if (has(0, "BM") && has(15, "\0\0\0"sv) && file[14] != 0) return decode_uncompressed;
  if ((has(0, "P5") || has(0, "P6")) && file.substr(2, 3).find_first_not_of(" \t\r\n0123456789") >= 3) {
    return decode_uncompressed;
  }
  if (has(0, "P5\n#") || has(0, "P6\n#")) return decode_uncompressed;
  for (const std::string_view mark : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (has(0, mark)) return decode_tiff;
  }
  return nullptr;
}

}  // namespace

Tensor allocate_pixels(DType dtype, std::int64_t width, std::int64_t height) {
  if (width < 1 || height < 1 || width > kMostPixels / height) {
    fail(ErrorKind::Input, "the image has {}x{} pixels, and may have from 1 to {}", width, height, kMostPixels);
  }
  return {dtype, {height, width, 3}};
}

void fail_damaged(std::string_view format, std::string_view cause) {
  fail(ErrorKind::Input, "the {} image is damaged, or of a kind that cannot be decoded ({}): save it again", format,
       cause);
}

bool is_image(std::string_view content) { return decoder_of(content) != nullptr; }

Decoded decode(std::string_view content) {
  if (content.size() > INT_MAX) fail(ErrorKind::Input, "the image file is over 2 GB: save a smaller one");
  if (const Decoder decoder = decoder_of(content)) return decoder(content);
  fail(ErrorKind::Unsupported, "its input is no {} image: convert it to one of those", kFormats);
}

}  // namespace smelt::image
