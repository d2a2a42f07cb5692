#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace smelt {

enum class ErrorKind : std::uint8_t {
  Usage,        ///< A wrong option or call.
  File,         ///< A file cannot be read or written, or is not what it should be.
  Model,        ///< The model breaks ONNX's rules.
  Unsupported,  ///< The request is valid, but Smelt cannot do it.
  Input,        ///< The feeds of a run are wrong. The engine stays usable.
  Device,       ///< The GPU, its driver or its compiler failed or is missing.
  Internal,     ///< A fault in Smelt.
  Memory,       ///< Memory ran out, or would pass its cap. The engine stays usable.
  Cancelled,    ///< The caller asked to stop. The engine stays usable.
};

/// Every failure. The message says what was wrong, where, and what to do.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace smelt
