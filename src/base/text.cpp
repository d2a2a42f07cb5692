#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>

#include "base/any_locale.hpp"
#include "base/fail.hpp"

namespace smelt {
namespace {

struct Character {
  char32_t code_point = 0;
  std::size_t length = 1;
  bool valid = false;
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1, true};
  const Character stray{lead, 1, false};
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || length > text.size()) return stray;
  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return stray;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < kSmallest.at(length) || code > 0x10ffff || surrogate ? stray : Character{code, length, true};
}

template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const Character character = first_character(text);
    visit(character);
    text.remove_prefix(character.length);
  }
}

std::string decode_utf16(std::string_view content, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto first = static_cast<std::uint8_t>(content[at]);
    const auto second = static_cast<std::uint8_t>(content[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < content.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 3 < content.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for_each_character(text, [&](const Character& character) {
    const std::uint32_t code = character.code_point;
    const bool reorders_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    if (!character.valid || code < 0x20 || (code >= 0x7f && code < 0xa0)) {
      result += fmt::format("\\x{:02x}", code);
    } else if (reorders_text) {
      result += fmt::format("\\u{:04x}", code);
    } else {
      append_utf8(result, code);
    }
  });
  return result;
}

std::string decode_text(std::string_view content) {
  if (content.starts_with("\xff\xfe")) return decode_utf16(content.substr(2), false);
  if (content.starts_with("\xfe\xff")) return decode_utf16(content.substr(2), true);
  if (content.starts_with("\xef\xbb\xbf")) content.remove_prefix(3);
  std::string text;
  for_each_character(content, [&](const Character& character) { append_utf8(text, character.code_point); });
  return text;
}

std::u32string code_points(std::string_view text) {
  std::u32string result;
  for_each_character(text, [&](const Character& character) { result += character.code_point; });
  return result;
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80U >> trailing | code_point >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3f));
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
  }
  return lines;
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; amount >= 1024 && prefixes.size() > 1; amount /= 1024) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", amount, prefixes.front());
}

std::size_t parse_bytes(std::string_view option, std::string_view text) {
  double amount = 0;
  const char* const end = text.data() + text.size();
  const std::string unit = in_lower_case(std::string(trimmed({std::from_chars(text.data(), end, amount).ptr, end})));
  const std::size_t power = unit.empty() ? std::string_view::npos : std::string_view("bkmgt").find(unit.front());
  const bool has_unit =
      power != std::string_view::npos && (unit.size() == 1 || unit.substr(1) == "b" || unit.substr(1) == "ib");
  const double bytes = has_unit ? std::ldexp(amount, 10 * static_cast<int>(power)) : 0;
  if (!(bytes >= 1 && bytes < 0x1p62))
    fail(ErrorKind::Usage, "{} takes a size with a unit, such as 512M or 2G, not '{}'", option, text);
  return static_cast<std::size_t>(bytes);
}

}  // namespace smelt
