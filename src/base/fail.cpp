#include "base/fail.hpp"

#include <string_view>

namespace smelt {

void fail_invariant(const char* what, const char* file, int line) {
  const std::string_view path = file;
  fail(ErrorKind::Internal, "internal error: expected that {} ({}:{}). Please report this, with the model if you can",
       what, path.substr(path.rfind('/') + 1), line);
}

}  // namespace smelt
