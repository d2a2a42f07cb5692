#pragma once

#include <functional>
#include <string>
#include <string_view>

// Unicode text, whatever the process's locale is.
namespace smelt::reference {

/// They throw if `text` is not UTF-8.
std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);

/// Whether a whole string matches `pattern`, which is in RE2's syntax. Throws if the pattern is wrong or unsupported.
std::function<bool(std::string_view)> compile_pattern(std::string_view pattern);

}  // namespace smelt::reference
