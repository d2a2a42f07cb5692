#pragma once

#include <string>

#include "cli/arguments.hpp"
#include "smelt/engine.hpp"

namespace smelt::cli {

struct OpenModel {
  Engine engine;
  bool was_built = false;
  double seconds = 0;  ///< What building or loading took.
};

/// Loads MODEL if it is an engine and builds it otherwise.
OpenModel open_model(const Arguments& arguments);

/// Refuses, before a long build, an output that has no folder or that would replace the model.
void check_output_path(const Arguments& arguments);

/// Such as "cuda:0 (sm_90, hopper kernels), fp16".
std::string describe_target(const Engine& engine);

/// The ONNX nodes of a kernel, shortened to fit a table.
std::string describe_nodes(const KernelInfo& kernel);

}  // namespace smelt::cli
