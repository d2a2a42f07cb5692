#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace smelt {

/// As in RFC 4648, with padding.
std::string to_base64(std::span<const std::int8_t> bytes);
/// Nothing if `text` is not base64.
std::optional<std::vector<std::int8_t>> from_base64(std::string_view text);

}  // namespace smelt
