#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/file.hpp"

namespace smelt::onnx {

/// The files beside a model that hold its large tensors. Each is mapped once.
class ExternalData {
 public:
  /// `model_path` is empty for a model that came as bytes, which can have no such files.
  explicit ExternalData(std::filesystem::path model_path) : model_path_(std::move(model_path)) {}

  /// The bytes that a tensor's `external_data` entries name. Without a length, at most `wanted` bytes.
  SharedBytes read(const std::map<std::string, std::string>& entries, std::size_t wanted);
  /// The file at `location`. Throws if it is missing, or outside the model's folder.
  std::filesystem::path resolve(const std::string& location) const;

 private:
  std::filesystem::path model_path_;
  std::map<std::string, SharedBytes> files_;
};

}  // namespace smelt::onnx
