#include <algorithm>

#include "base/image/decode.hpp"
#include "base/text.hpp"
#include "reference/host/host_calls.hpp"

namespace smelt::reference {
namespace {

// As in ONNX's reference, the pixels are not turned.
std::vector<Value> decode_image(const HostArguments& a) {
  const Tensor pixels = image::decode(as_text(a.tensor(0).elements<const std::byte>())).pixels;
  if (pixels.dtype() == DType::U8) return {pixels};
  const Tensor bytes(DType::U8, pixels.shape());
  std::ranges::transform(pixels.elements<const std::uint16_t>(), bytes.elements<std::uint8_t>().begin(),
                         [](std::uint16_t value) { return static_cast<std::uint8_t>(value >> 8U); });
  return {bytes};
}

}  // namespace

void add_image_functions(HostFunctions& functions) {
  functions["decode_image"] = {decode_image, "images are decoded on the host"};
}

}  // namespace smelt::reference
