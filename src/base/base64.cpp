#include "base/base64.hpp"

namespace smelt {
namespace {

constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string to_base64(std::span<const std::int8_t> bytes) {
  std::string text;
  unsigned bits = 0;
  unsigned count = 0;
  for (const std::int8_t byte : bytes) {
    bits = bits << 8U | static_cast<std::uint8_t>(byte);
    for (count += 8; count >= 6; count -= 6) text += kDigits[bits >> (count - 6) & 63U];
  }
  if (count > 0) text += kDigits[bits << (6 - count) & 63U];
  text.resize((text.size() + 3) / 4 * 4, '=');
  return text;
}

std::optional<std::vector<std::int8_t>> from_base64(std::string_view text) {
  if (text.size() % 4 != 0) return std::nullopt;
  text.remove_suffix(text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0);
  std::vector<std::int8_t> bytes;
  unsigned bits = 0;
  unsigned count = 0;
  for (const char digit : text) {
    const std::size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6U | static_cast<unsigned>(value);
    for (count += 6; count >= 8; count -= 8) bytes.push_back(static_cast<std::int8_t>(bits >> (count - 8)));
  }
  return bytes;
}

}  // namespace smelt
