#pragma once

#include <string_view>

#include "smelt/options.hpp"

namespace smelt {

/// Gives one line to `options.on_notice`, or else to standard error, with control characters as escapes.
void notify(const LoadOptions& options, std::string_view line);

}  // namespace smelt
