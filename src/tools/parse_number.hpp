#pragma once

#include <charconv>
#include <string_view>

#include "base/fail.hpp"

namespace smelt::tools {

/// The value of an option. Throws an error of the kind `Usage` unless all of `text` is a number in the range.
template <class T>
T parse_number(std::string_view option, std::string_view text, T least, T most) {
  T value{};
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end || !(value >= least && value <= most)) {
    fail(ErrorKind::Usage, "{} takes a {}number from {} to {}, not '{}'", option, std::is_integral_v<T> ? "whole " : "",
         least, most, text);
  }
  return value;
}

}  // namespace smelt::tools
