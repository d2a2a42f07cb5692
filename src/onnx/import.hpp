#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "ir/graph.hpp"

namespace smelt::onnx {

/// Lowers an ONNX file to primitives. Constants may point into the mapped file, which they keep alive.
ir::Model import_file(const std::filesystem::path& path);
/// The model keeps no reference to `bytes`.
ir::Model import_bytes(std::span<const std::byte> bytes);

}  // namespace smelt::onnx
