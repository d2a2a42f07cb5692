#pragma once

#include <string_view>

#include "smelt/error.hpp"

// Each target gives any bytes to one of Smelt's readers. It returns whether they were accepted, and throws if the
// reader fails in any way but a refusal.
namespace smelt::fuzz {

/// The reader and the importer.
bool onnx(std::string_view content);
/// The reader, the verifier and the CPU's compiler. The size and the checksum in the header are put right first.
bool engine(std::string_view content);
/// An .npy array, or an .npz archive of them.
bool npy(std::string_view content);
/// A value of --shape on each line.
bool shape(std::string_view content);
/// Smelt's own format or TensorRT's, for a small model.
bool calibration(std::string_view content);

template <class Read>
bool is_accepted(const Read& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
    return false;
  }
}

}  // namespace smelt::fuzz
