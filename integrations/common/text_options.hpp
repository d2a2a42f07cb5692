#pragma once

#include <string_view>

#include "smelt/options.hpp"

namespace smelt::integrations {

/// Sets an option from text, for callers in other languages. Throws an error that lists the keys if `key` is none.
void set_option(BuildOptions& options, std::string_view key, std::string_view value);

/// Reads "1", "0", "true" or "false", in any case. An error names `key`.
bool parse_switch(std::string_view key, std::string_view value);

}  // namespace smelt::integrations
