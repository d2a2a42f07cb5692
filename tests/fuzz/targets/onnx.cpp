#include "fuzz/targets.hpp"
#include "ir/verifier.hpp"
#include "onnx/import.hpp"

bool smelt::fuzz::onnx(std::string_view content) {
  return is_accepted([&] { ir::verify(onnx::import_bytes(std::as_bytes(std::span(content)))); });
}
