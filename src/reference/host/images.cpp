// Decodes images. JPEG and WebP take the system's libraries, so that pixels equal other programs'. Those are loaded
// only when such an image arrives.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_PNG
#define STBI_ONLY_PNM
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#include <dlfcn.h>
#include <stb_image.h>

#include <climits>
#include <cstring>
#include <memory>

#include "reference/host/host_calls.hpp"

namespace smelt::reference {
namespace {

using Bytes = std::span<const std::uint8_t>;

constexpr std::int64_t kMostPixels = std::int64_t{1} << 28;

class Codec {
 public:
  Codec(const char* format, const char* file) : file_(file), library_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) fail(ErrorKind::Unsupported, "decoding {} needs {}: install it", format, file);
  }

  template <class Function>
  Function* find(const char* name) const {
    void* address = dlsym(library_, name);
    if (address == nullptr) fail(ErrorKind::Unsupported, "{} lacks {}: upgrade it", file_, name);
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* file_;
  void* library_;
};

[[noreturn]] void fail_damaged(std::string_view format) {
  fail(ErrorKind::Input, "the {} image is damaged, or of a kind that cannot be decoded", format);
}

Tensor rgb_image(int width, int height) {
  if (width < 0 || height < 0 || std::int64_t{width} * height > kMostPixels) {
    fail(ErrorKind::Input, "the image has {}x{} pixels, and the limit is {}", width, height, kMostPixels);
  }
  return {DType::U8, {height, width, 3}};
}

Tensor decode_jpeg(Bytes file) {
  static const Codec kCodec("JPEG", "libturbojpeg.so.0");
  constexpr int kRgb = 0;
  const std::unique_ptr<void, int (*)(void*)> decoder(kCodec.find<void*()>("tjInitDecompress")(),
                                                      kCodec.find<int(void*)>("tjDestroy"));
  const auto read_header = kCodec.find<int(void*, const void*, std::size_t, int*, int*)>("tjDecompressHeader");
  const auto read = kCodec.find<int(void*, const void*, std::size_t, void*, int, int, int, int, int)>("tjDecompress2");
  int width = 0;
  int height = 0;
  if (!decoder || read_header(decoder.get(), file.data(), file.size(), &width, &height) != 0) fail_damaged("JPEG");
  Tensor image = rgb_image(width, height);
  if (read(decoder.get(), file.data(), file.size(), image.data(), width, 0, height, kRgb, 0) != 0) fail_damaged("JPEG");
  return image;
}

Tensor decode_webp(Bytes file) {
  static const Codec kCodec("WebP", "libwebp.so.7");
  const auto read_header = kCodec.find<int(const void*, std::size_t, int*, int*)>("WebPGetInfo");
  const auto read = kCodec.find<void*(const void*, std::size_t, void*, std::size_t, int)>("WebPDecodeRGBInto");
  int width = 0;
  int height = 0;
  if (read_header(file.data(), file.size(), &width, &height) == 0) fail_damaged("WebP");
  Tensor image = rgb_image(width, height);
  if (read(file.data(), file.size(), image.data(), image.byte_count(), 3 * width) == nullptr) fail_damaged("WebP");
  return image;
}

Tensor decode_lossless(Bytes file, std::string_view format) {
  const auto size = static_cast<int>(file.size());
  int width = 0;
  int height = 0;
  if (stbi_info_from_memory(file.data(), size, &width, &height, nullptr) == 0) fail_damaged(format);
  // A BMP that is stored from the top down has a negative height.
  Tensor image = rgb_image(width, std::abs(height));
  int channels = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(file.data(), size, &width, &height, &channels, 3), &stbi_image_free);
  if (!pixels || image.shape() != Dims{height, width, 3}) fail_damaged(format);
  std::memcpy(image.data(), pixels.get(), image.byte_count());
  return image;
}

std::vector<Value> decode_image(const HostArguments& a) {
  const Bytes file = a.tensor(0).elements<const std::uint8_t>();
  if (file.size() > INT_MAX) fail(ErrorKind::Input, "the image file is over 2 GB");
  const std::string_view start(static_cast<const char*>(a.tensor(0).data()), file.size());
  if (start.starts_with("\xff\xd8\xff")) return {decode_jpeg(file)};
  if (start.starts_with("RIFF")) return {decode_webp(file)};
  if (start.starts_with("\x89PNG")) return {decode_lossless(file, "PNG")};
  if (start.starts_with("BM")) return {decode_lossless(file, "BMP")};
  if (start.starts_with("P5") || start.starts_with("P6")) return {decode_lossless(file, "PNM")};
  fail(ErrorKind::Unsupported, "its input is no JPEG, PNG, WebP, BMP or binary PNM image: convert it to one of those");
}

}  // namespace

void add_image_functions(HostFunctions& functions) {
  functions["decode_image"] = {decode_image, "images are decoded on the host"};
}

}  // namespace smelt::reference
