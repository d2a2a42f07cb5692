#pragma once

#include "cli/exec/shape_flags.hpp"

namespace smelt::cli::exec {

struct OpenEngine {
  Engine engine;
  InputSizes tuned;
};

/// Builds or loads the engine, saves it if asked, and logs what it is and where it runs.
OpenEngine open_engine(const CommandLine& flags, int streams, Log& log);

}  // namespace smelt::cli::exec
