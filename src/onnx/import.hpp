#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "ir/graph.hpp"

namespace smelt::onnx {

class Registry;

/// Lowers an ONNX file to primitives. Constants may point into the mapped file, which they keep alive.
/// `custom`, if given, takes the place of Smelt's own table of operators.
ir::Model import_file(const std::filesystem::path& path, const Registry* custom = nullptr);
/// The model keeps no reference to `bytes`.
ir::Model import_bytes(std::span<const std::byte> bytes, const Registry* custom = nullptr);

}  // namespace smelt::onnx
