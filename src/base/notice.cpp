#include "base/notice.hpp"

#include <cstdio>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace smelt {

void notify(const LoadOptions& options, std::string_view line) {
  if (options.on_notice) {
    options.on_notice(printable(line));
  } else {
    std::fputs(fmt::format("smelt: {}\n", printable(line)).c_str(), stderr);
  }
}

}  // namespace smelt
