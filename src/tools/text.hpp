#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace smelt::tools {

using smelt::append_utf8;
using smelt::as_text;
using smelt::code_points;
using smelt::decode_text;
using smelt::format_bytes;
using smelt::lines_of;
using smelt::parse_bytes;
using smelt::printable;
using smelt::trimmed;

/// Receives one-line notices.
using Notify = std::function<void(std::string_view)>;

/// Such as ".npy", in lower case; empty if the file has none.
std::string suffix_of(const std::string& path);

/// The trimmed pieces between any of `separators`, empty ones included.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Replaces the file atomically.
void write_text(const std::string& path, std::string_view content);

}  // namespace smelt::tools
