#pragma once

#include <filesystem>
#include <vector>

namespace smelt::tools {

/// The libraries to try, best first: that of SMELT_ONNXRUNTIME alone, else those of Python environments, then the
/// system's.
std::vector<std::filesystem::path> onnx_runtime_candidates();

}  // namespace smelt::tools
