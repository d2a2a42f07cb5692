#pragma once

#include <string>
#include <string_view>

namespace smelt::cli {

/// One HTML file that needs no other, and draws what `smelt profile --json` prints.
std::string report_page(std::string_view profile_json);

}  // namespace smelt::cli
