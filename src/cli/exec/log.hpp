#pragma once

#include <set>
#include <string>
#include <string_view>

namespace smelt::cli::exec {

/// Lines in trtexec's form. Information goes to standard output, warnings and errors to standard error.
class Log {
 public:
  void set_verbose(bool is_verbose) { is_verbose_ = is_verbose; }

  void verbose(std::string_view line) const;
  void info(std::string_view line = {}) const;
  /// Prints each text once.
  void warn(std::string_view line);
  void error(std::string_view message) const;

 private:
  bool is_verbose_ = false;
  std::set<std::string> warnings_;
};

}  // namespace smelt::cli::exec
