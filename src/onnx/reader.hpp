#pragma once

#include <filesystem>

#include "base/file.hpp"
#include "onnx/proto.hpp"

namespace smelt::onnx {

/// Parses a model, or says what the bytes are instead. Tensors point into `source` only if it has an owner. `path`
/// locates external data, and is empty for a model that came as bytes.
ModelProto read_model(const SharedBytes& source, const std::filesystem::path& path);

}  // namespace smelt::onnx
