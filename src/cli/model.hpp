#pragma once

#include <string>

#include "cli/arguments.hpp"
#include "smelt/engine.hpp"

namespace smelt::cli {

inline constexpr std::string_view kTimingOnly =
    "This engine is good for timing only: it was built for 8 bits with no scales, and only exec and bench will run it";

struct OpenModel {
  Engine engine;
  bool was_built = false;
  double seconds = 0;  ///< What building or loading took.
};

/// Loads MODEL if it is an engine and builds it otherwise. See `LoadOptions::for_timing`.
OpenModel open_model(const Arguments& arguments, bool for_timing = false);

/// Refuses, before a long build, an output that has no folder or that would replace the model.
void check_output_path(std::string_view option, const std::string& output, const std::string& model);

/// Such as "cuda:0 (sm_90, hopper kernels), fp16".
std::string describe_target(const Engine& engine);

/// The ONNX nodes of a kernel, shortened to fit a table.
std::string describe_nodes(const KernelInfo& kernel);

}  // namespace smelt::cli
