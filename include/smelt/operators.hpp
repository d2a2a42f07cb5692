#pragma once

#include <string>
#include <vector>

namespace smelt {

/// The operators that need no plugin, sorted. One outside the default domain is named as in "com.microsoft.Gelu".
std::vector<std::string> supported_operators();

}  // namespace smelt
