#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace smelt::cli {

using Json = nlohmann::ordered_json;

/// ASCII with escapes keeps every name exact and harmless to a terminal. Bytes that are not UTF-8 become U+FFFD, and
/// numbers that are not finite become null.
inline std::string json_text(const Json& value) {
  return value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace smelt::cli
