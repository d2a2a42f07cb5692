#pragma once

#include <span>
#include <string>

namespace smelt::cli::exec {

/// Stands in for trtexec. `words` is the whole command line, whose flags start at `first_flag`. Returns 0 or 1.
int run(std::span<const std::string> words, std::size_t first_flag);

}  // namespace smelt::cli::exec
