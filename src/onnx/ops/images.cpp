// Encoded images.
#include "onnx/ops/axes.hpp"
#include "onnx/ops/containers.hpp"
#include "onnx/regions.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

ValueId image_decoder(Context& c) {
  const ValueId file = c.input(0);
  if (c.dtype(file) != DType::U8) c.reject("it takes the uint8 bytes of a file, not {}", name_of(c.dtype(file)));
  const std::string_view format = c.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  const ValueId rgb = call_for_tensor(c, {"decode_image"}, {file}, DType::U8, {kAnySize, kAnySize, 3});
  if (format != "Grayscale") return format == "RGB" ? rgb : reverse_axis(c, rgb, 2);
  // ITU-R 601's luma, in 16 bits of fraction.
  return c.map(DType::U8, with(c.shape(rgb), 2, 1), [&](BodyBuilder& b, const Index& at) {
    const auto channel = [&](int number) { return b.load(rgb, with(at, 2, number)); };
    return apply(Op::ShiftRight, channel(0) * 19595 + channel(1) * 38470 + channel(2) * 7471 + 32768, b.integer(16));
  });
}

}  // namespace

void add_image_ops(Registry& ops) { ops.add("ImageDecoder", image_decoder); }

}  // namespace smelt::onnx
