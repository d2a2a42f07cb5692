#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "ir/graph.hpp"

namespace smelt::onnx {

class Registry;

struct ImportOptions {
  /// If given, it takes the place of Smelt's own table of operators.
  const Registry* operators = nullptr;
  /// An input that declares no shape takes the rank that it has here. Dimensions of one name that differ here are
  /// told apart.
  std::map<std::string, Dims> shapes{};
  /// If given, it receives the name of each node, or for want of one, of its first output. Calls of functions are left
  /// out, as what they become goes by the names in their bodies.
  std::vector<std::string>* node_names = nullptr;
  /// Input dimensions of one name are taken to be equal. If there are such, this receives the model without that
  /// assumption.
  std::optional<ir::Model>* untied = nullptr;
};

/// Lowers an ONNX file to primitives. Constants may point into the mapped file, which they keep alive.
ir::Model import_file(const std::filesystem::path& path, const ImportOptions& options = {});
/// The model keeps no reference to `bytes`.
ir::Model import_bytes(std::span<const std::byte> bytes, const ImportOptions& options = {});

}  // namespace smelt::onnx
