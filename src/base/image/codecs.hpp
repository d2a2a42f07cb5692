#pragma once

#include <cstdint>
#include <string_view>

#include "base/image/decode.hpp"

// What the decoders share.
namespace smelt::image {

/// Refuses a size that is over the limit.
Tensor allocate_pixels(DType dtype, std::int64_t width, std::int64_t height);
[[noreturn]] void fail_damaged(std::string_view format, std::string_view cause);

Decoded decode_tiff(std::string_view file);

}  // namespace smelt::image
