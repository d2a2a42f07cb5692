#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "smelt/options.hpp"

namespace smelt::compiler {

/// An ONNX model: a file, or else bytes.
struct ModelSource {
  std::filesystem::path path{};
  std::span<const std::byte> bytes{};
};

/// A hash of the library's sources and of how they were compiled.
std::string_view compiler_identity();

// A file is known by its content, never by its name, size or date. These throw if one cannot be read.

/// Of the model and all its external data.
std::string key_of_model(const ModelSource& source);
/// Of all else that an engine depends on, but for the calibration's samples.
std::string key_of_build(const BuildOptions& options, Device device);

}  // namespace smelt::compiler
