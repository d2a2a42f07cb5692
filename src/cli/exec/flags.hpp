#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace smelt::cli::exec {

/// One of trtexec's flags, or of the few that Smelt adds. The parser, the help and the manual all read this table.
struct Flag {
  enum class Kind : std::uint8_t {
    Build,     ///< Works, but not on a saved engine.
    Run,       ///< Works.
    NoEffect,  ///< Accepted, with a line that gives `text` as the reason.
    Refused,   ///< Fails, with `text` as the way forward.
  };

  Kind kind;
  /// Without the dashes. Other spellings follow the first, after spaces.
  std::string_view names;
  /// Such as "FILE". Empty for a switch.
  std::string_view value;
  std::string_view text;
  /// Values, between spaces, that ask for nothing and so make a refused flag one with no effect.
  std::string_view harmless{};

  std::string_view name() const { return names.substr(0, names.find(' ')); }
};

std::span<const Flag> all_flags();

std::string help_text();
std::string help_as_markdown();

}  // namespace smelt::cli::exec
