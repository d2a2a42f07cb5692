#pragma once

#include <filesystem>
#include <vector>

#include "base/file.hpp"
#include "onnx/proto.hpp"

namespace smelt::onnx {

/// Parses a model, or says what the bytes are instead. Tensors point into `source` only if it has an owner. `path`
/// locates external data, and is empty for a model that came as bytes.
ModelProto read_model(const SharedBytes& source, const std::filesystem::path& path);
/// The files that `read_model` would take tensors from, each once. No tensor is decoded.
std::vector<std::filesystem::path> external_files(const SharedBytes& source, const std::filesystem::path& path);

}  // namespace smelt::onnx
