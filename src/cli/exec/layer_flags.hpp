#pragma once

#include "cli/exec/command_line.hpp"
#include "smelt/options.hpp"

namespace smelt::cli::exec {

/// The nodes that --layerPrecisions and --layerOutputTypes keep in FP32.
std::vector<std::string> fp32_nodes_of(const CommandLine& flags, Precision precision, Log& log);

}  // namespace smelt::cli::exec
