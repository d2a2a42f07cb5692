// libtiff brings six more libraries, one under the GPL, so it is the system's and is loaded when a TIFF arrives.
#include <dlfcn.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "base/fail.hpp"
#include "base/image/codecs.hpp"

namespace smelt::image {
namespace {

// Release 4.5 began version 6.
constexpr const char* kFile = TIFFLIB_VERSION >= 20221213 ? "libtiff.so.6" : "libtiff.so.5";

template <class Function>
Function* find(const char* name) {
  static void* const kLibrary = dlopen(kFile, RTLD_NOW | RTLD_LOCAL);
  void* address = kLibrary != nullptr ? dlsym(kLibrary, name) : nullptr;
  if (address == nullptr) fail(ErrorKind::Unsupported, "decoding TIFF needs {}: install it", kFile);
  return reinterpret_cast<Function*>(address);
}

#define LIBTIFF(name) find<decltype(name)>(#name)  // NOLINT(*-macro-usage)

struct Source {
  std::string_view file;
  toff_t at = 0;
  Tensor pixels;
};

Source& source_of(thandle_t handle) { return *static_cast<Source*>(handle); }

TIFF* open_tiff(Source& source) {
  const auto read = [](thandle_t own, void* to, tmsize_t size) {
    auto& [file, at, pixels] = source_of(own);
    const std::size_t count = at < file.size() ? file.copy(static_cast<char*>(to), size, at) : 0;
    at += count;
    return static_cast<tmsize_t>(count);
  };
  const auto seek = [](thandle_t own, toff_t offset, int whence) {
    auto& [file, at, pixels] = source_of(own);
    return at = offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? at : file.size());
  };
  // Without this, libtiff 4.5 refuses uncompressed tiles of some sizes.
  const auto map = [](thandle_t own, void** start, toff_t* size) {
    *start = const_cast<char*>(source_of(own).file.data());  // NOLINT(*-const-cast): nothing is written
    *size = source_of(own).file.size();
    return 1;
  };
  LIBTIFF(TIFFSetErrorHandler)(nullptr);
  LIBTIFF(TIFFSetWarningHandler)(nullptr);
  return LIBTIFF(TIFFClientOpen)(
      "image", "r", &source, read, read, seek, [](thandle_t) { return 0; },
      [](thandle_t own) -> toff_t { return source_of(own).file.size(); }, map, [](thandle_t, void*, toff_t) {});
}

struct Block {
  std::uint32_t x, y, width, height;
  std::int32_t skipped;  // pixels after each row
};

/// Copies a strip or tile as it is stored. `step` is the number of samples from one pixel to the next.
void put_samples(TIFFRGBAImage* image, const Block& block, std::size_t step, std::array<unsigned char*, 3> channels) {
  const Tensor& pixels = source_of(LIBTIFF(TIFFClientdata)(image->tif)).pixels;
  const std::size_t size = size_of(pixels.dtype());
  for (std::size_t y = 0; y < block.height; ++y) {
    auto* to = static_cast<unsigned char*>(pixels.data()) + ((block.y + y) * image->width + block.x) * 3 * size;
    for (std::size_t x = 0; x < block.width; ++x) {
      const std::size_t at = (y * (block.width + block.skipped) + x) * step * size;
      for (const unsigned char* channel : channels) to = std::copy_n(channel + at, size, to);
    }
  }
}

// libtiff's own routines would cut 16 bits to 8, and multiply by alpha.
void keep_samples(TIFFRGBAImage& image) {
  using Size = std::uint32_t;
  using Samples = unsigned char*;
  if (image.isContig != 0) {
    image.put.contig = [](TIFFRGBAImage* own, Size*, Size x, Size y, Size width, Size height, std::int32_t skipped,
                          std::int32_t, Samples first) {
      const int next = own->photometric == PHOTOMETRIC_RGB ? own->bitspersample / 8 : 0;
      put_samples(own, {x, y, width, height, skipped}, own->samplesperpixel, {first, first + next, first + 2L * next});
    };
  } else {
    image.put.separate = [](TIFFRGBAImage* own, Size*, Size x, Size y, Size width, Size height, std::int32_t skipped,
                            std::int32_t, Samples red, Samples green, Samples blue,
                            Samples) { put_samples(own, {x, y, width, height, skipped}, 1, {red, green, blue}); };
  }
}

}  // namespace

Decoded decode_tiff(std::string_view file) {
  Source source{file};
  const std::unique_ptr<TIFF, void (*)(TIFF*)> tiff(open_tiff(source), LIBTIFF(TIFFClose));
  if (!tiff) fail_damaged("TIFF", "its header");
  std::uint16_t format = 0;
  LIBTIFF(TIFFGetFieldDefaulted)(tiff.get(), TIFFTAG_SAMPLEFORMAT, &format);
  if (format == SAMPLEFORMAT_INT || format == SAMPLEFORMAT_IEEEFP) {
    fail(ErrorKind::Unsupported, "the TIFF holds signed or floating-point numbers: save them with numpy.save");
  }
  std::array<char, 1024> cause{};
  TIFFRGBAImage image{};
  if (LIBTIFF(TIFFRGBAImageBegin)(&image, tiff.get(), /*stop_on_error=*/1, cause.data()) == 0) {
    fail_damaged("TIFF", cause.data());
  }
  const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> end(&image, LIBTIFF(TIFFRGBAImageEnd));
  image.req_orientation = image.orientation;
  const bool is_plain = (image.bitspersample == 8 || image.bitspersample == 16) &&
                        (image.photometric == PHOTOMETRIC_MINISBLACK ||
                         (image.photometric == PHOTOMETRIC_RGB && image.samplesperpixel >= 3));
  source.pixels =
      allocate_pixels(is_plain && image.bitspersample == 16 ? DType::U16 : DType::U8, image.width, image.height);
  if (is_plain) keep_samples(image);
  const Tensor packed(DType::U32, {image.height, image.width});
  const std::span rgba = packed.elements<std::uint32_t>();
  if (LIBTIFF(TIFFRGBAImageGet)(&image, rgba.data(), image.width, image.height) == 0) {
    fail_damaged("TIFF", "its pixels");
  }
  for (std::size_t i = 0; !is_plain && i < rgba.size(); ++i) {
    std::memcpy(static_cast<std::byte*>(source.pixels.data()) + 3 * i, &rgba[i], 3);
  }
  return {source.pixels, std::clamp<int>(image.orientation, 1, 8)};
}

}  // namespace smelt::image
