#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "smelt/engine.hpp"

struct OrtSession;

// ONNX Runtime on the CPU, through the C interface of a shared library that is found at run time.
namespace smelt::tools {

/// Why ONNX Runtime cannot be used, or nothing if it can.
std::optional<std::string> onnx_runtime_obstacle();
/// Such as "1.22.0".
std::string onnx_runtime_version();

class OnnxRuntimeSession {
 public:
  /// `inner_tensors` become further outputs. With any, the graph is left as it is written, so that they all exist.
  OnnxRuntimeSession(const std::filesystem::path& model, int threads,
                     const std::vector<std::string>& inner_tensors = {});

  std::vector<Value> run(const Feeds& feeds, const std::vector<std::string>& outputs) const;

 private:
  std::shared_ptr<OrtSession> session_;
};

}  // namespace smelt::tools
