#include "tools/text.hpp"

#include <filesystem>

#include "base/any_locale.hpp"
#include "base/file.hpp"

namespace smelt::tools {

std::string suffix_of(const std::string& path) {
  return in_lower_case(std::filesystem::path(path).extension().string());
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (true) {
    const std::size_t end = text.find_first_of(separators);
    pieces.push_back(trimmed(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(&part == parts.data() ? "" : separator).append(part);
  return text;
}

void write_text(const std::string& path, std::string_view content) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(content));
  write_file_atomically(path, {&bytes, 1});
}

}  // namespace smelt::tools
