#pragma once

#include <fmt/core.h>

#include <utility>

#include "smelt/error.hpp"

namespace smelt {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void fail_invariant(const char* what, const char* file, int line);

/// Checks what only a fault in Smelt can make false.
inline void ensure(bool holds, const char* what, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!holds) fail_invariant(what, file, line);
}

}  // namespace smelt
